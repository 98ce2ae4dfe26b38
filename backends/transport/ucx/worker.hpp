#pragma once

#include <map>
#include <string>
#include <string_view>

#include "backends/transport/ucx/context.hpp"

namespace kvactor::backends::ucx {

/// A UCX worker, which is either busy or asleep until its descriptor can be read.
class Worker {
 public:
  explicit Worker(const Context& context) : context_(context) {}
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() { close(); }

  Status open();
  /// Afterwards UCX touches no memory of its requests, whether or not it has completed them.
  void close();
  Status listen(unsigned message_id, ucp_am_recv_callback_t callback, void* argument);
  /// Also keeps all its present connections from the host's children.
  Result<ucp_ep_h> connect(std::string_view address, ucp_err_handler_t on_failure);
  /// Sends `text` once the endpoint is connected, since UCX starts its handshake for a message that
  /// has to wait. It must last as long as the worker. A later failure is the endpoint's.
  ucs_status_t greet(ucp_ep_h endpoint, std::string_view text);
  /// Fails its requests, without waiting. An endpoint that has any must be closed before the
  /// worker.
  void close_endpoint(ucp_ep_h endpoint);

  /// One step of a busy worker, which runs UCX's callbacks. It falls asleep if there was no work.
  void progress();
  /// Needed after any call that may have given it work.
  void rouse() { is_busy_ = true; }

  [[nodiscard]] bool is_busy() const { return is_busy_; }
  /// How long a busy worker should be left alone. UCX reports events without end while it waits
  /// for a new peer's answer, which a frozen one never gives.
  [[nodiscard]] int pause_ms() const;
  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] ucp_worker_h handle() const { return handle_; }
  [[nodiscard]] const std::string& address() const { return address_; }

 private:
  struct Greeting {
    /// The request that completes when the endpoint is connected.
    void* flush;
    std::string_view text;
  };

  ucs_status_t send_greeting(ucp_ep_h endpoint, std::string_view text);
  /// Says whether there were any.
  bool send_due_greetings();

  const Context& context_;
  ucp_worker_h handle_ = nullptr;
  int descriptor_ = -1;
  std::string address_;
  std::map<ucp_ep_h, Greeting> greetings_;
  bool is_busy_ = true;
  int vain_steps_ = 0;
};

}  // namespace kvactor::backends::ucx
