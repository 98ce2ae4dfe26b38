#pragma once

#include <string>

#include "backends/ucx/context.hpp"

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
  /// Fails its requests, without waiting. An endpoint that has any must be closed before the
  /// worker.
  void close_endpoint(ucp_ep_h endpoint);

  /// One step of a busy worker, which runs UCX's callbacks. It falls asleep if there was no work.
  void progress();
  /// Needed after any call that may have given it work.
  void rouse() { is_busy_ = true; }
  /// Keeps its present connections from the host's children.
  void hide_connections() const;

  [[nodiscard]] bool is_busy() const { return is_busy_; }
  /// How long a busy worker should be left alone. UCX reports events without end while it waits
  /// for a new peer's answer, which a frozen one never gives.
  [[nodiscard]] int pause_ms() const;
  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] ucp_worker_h handle() const { return handle_; }
  [[nodiscard]] const std::string& address() const { return address_; }

 private:
  const Context& context_;
  ucp_worker_h handle_ = nullptr;
  int descriptor_ = -1;
  std::string address_;
  bool is_busy_ = true;
  int vain_steps_ = 0;
};

}  // namespace kvactor::backends::ucx
