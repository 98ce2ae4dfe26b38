#pragma once

#include <string>
#include <string_view>

#include "backends/transport/poll_loop.hpp"
#include "backends/transport/ucx/context.hpp"

namespace kvactor::backends::ucx {

/// A UCX worker, which is either busy or asleep until its descriptor can be read.
class Worker {
 public:
  explicit Worker(const Context& context) : context_(context) {}
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() { close(); }

  /// `callback` gets the active messages of this id.
  Status open(unsigned message_id, ucp_am_recv_callback_t callback, void* argument);
  /// Afterwards UCX touches no memory of its requests, whether or not it has completed them.
  void close();
  Result<ucp_ep_h> connect(std::string_view address, ucp_err_handler_t on_failure);
  /// Fails its requests, without waiting. An endpoint must be closed before the worker.
  void close_endpoint(ucp_ep_h endpoint);

  /// A few steps, which run UCX's callbacks. The worker falls asleep if there was no work.
  void progress();
  /// Needed after any call that may have given it work.
  void rouse() { next_step_ = {}; }
  /// What must happen before the next `progress`.
  [[nodiscard]] net::SocketTask::Wait wait() const;

  [[nodiscard]] ucp_worker_h handle() const { return handle_; }
  [[nodiscard]] const std::string& address() const { return address_; }

 private:
  const Context& context_;
  ucp_worker_h handle_ = nullptr;
  int descriptor_ = -1;
  std::string address_;
  /// The end of time while the worker sleeps.
  net::Clock::time_point next_step_;
  int vain_steps_ = 0;
};

}  // namespace kvactor::backends::ucx
