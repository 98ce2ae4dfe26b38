#include "backends/transport/ucx/worker.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include <poll.h>

#include "backends/process/exit.hpp"
#include "backends/transport/ucx/log.hpp"

namespace kvactor::backends::ucx {
namespace {

constexpr int steps_per_turn = 16;
constexpr int vain_steps_per_ms = 64;
constexpr int max_pause_ms = 20;
constexpr auto asleep = net::Clock::time_point::max();

}  // namespace

Status Worker::open(unsigned message_id, ucp_am_recv_callback_t callback, void* argument) {
  const Library& ucx = context_.ucx;
  ucp_worker_params_t wanted{};
  wanted.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
  wanted.thread_mode = UCS_THREAD_MODE_SERIALIZED;
  ucp_worker_h worker = nullptr;
  ucs_status_t status = ucx.ucp_worker_create(context_.handle(), &wanted, &worker);
  if (status != UCS_OK) return context_.failure(Code::out_of_resources, "no worker", status);
  handle_ = worker;

  ucp_am_handler_param_t handler{};
  handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                       UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
  handler.id = message_id;
  handler.flags = UCP_AM_FLAG_WHOLE_MSG;
  handler.arg = argument;
  handler.cb = callback;
  ucp_address_t* address = nullptr;
  std::size_t size_bytes = 0;
  status = ucx.ucp_worker_set_am_recv_handler(handle_, &handler);
  if (status == UCS_OK) status = ucx.ucp_worker_get_efd(handle_, &descriptor_);
  if (status == UCS_OK) status = ucx.ucp_worker_get_address(handle_, &address, &size_bytes);
  if (status != UCS_OK) return context_.failure(Code::out_of_resources, "no worker", status);
  address_.assign(reinterpret_cast<const char*>(address), size_bytes);
  ucx.ucp_worker_release_address(handle_, address);
  return {};
}

void Worker::close() {
  const ExitGuard step;
  if (handle_ == nullptr || step.is_too_late()) return;
  // It warns of every request that is cut short.
  const Log unheard;
  context_.ucx.ucp_worker_destroy(std::exchange(handle_, nullptr));
}

Result<ucp_ep_h> Worker::connect(std::string_view address, ucp_err_handler_t on_failure) {
  const ExitGuard step;
  if (step.is_too_late()) return Status(Code::shut_down, "the process is exiting");
  ucp_ep_params_t wanted{};
  wanted.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER;
  wanted.address = reinterpret_cast<const ucp_address_t*>(address.data());
  wanted.err_mode = UCP_ERR_HANDLING_MODE_PEER;
  wanted.err_handler = on_failure;
  ucp_ep_h endpoint = nullptr;
  const Log log;
  const auto status = context_.ucx.ucp_ep_create(handle_, &wanted, &endpoint);
  rouse();
  if (status == UCS_OK) return endpoint;
  return log.explain(context_.failure(Code::unreachable, "no connection", status));
}

void Worker::close_endpoint(ucp_ep_h endpoint) {
  const ExitGuard step;
  if (step.is_too_late()) return;
  const Log unheard;
  ucp_request_param_t how{};
  how.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
  how.flags = UCP_EP_CLOSE_FLAG_FORCE;
  void* const request = context_.ucx.ucp_ep_close_nbx(endpoint, &how);
  if (UCS_PTR_IS_PTR(request)) context_.ucx.ucp_request_free(request);
  rouse();
}

void Worker::progress() {
  int steps = 0;
  while (steps < steps_per_turn && context_.ucx.ucp_worker_progress(handle_) != 0) ++steps;
  bool is_busy = steps == 0 && context_.ucx.ucp_worker_arm(handle_) == UCS_ERR_BUSY;
  // Some devices give no event for what has completed just before the arming.
  if (steps != 0 || context_.ucx.ucp_worker_progress(handle_) != 0) {
    vain_steps_ = 0;
    return rouse();
  }
  // UCX reports events without end while it waits for a new peer's answer, which a frozen one never
  // gives. So a worker that finds no work is left alone for longer and longer.
  vain_steps_ = std::min(vain_steps_ + 1, max_pause_ms * vain_steps_per_ms);
  const std::chrono::milliseconds pause(vain_steps_ / vain_steps_per_ms);
  if (!is_busy && pause.count() != 0) {
    pollfd events{descriptor_, POLLIN, 0};
    is_busy = poll(&events, 1, 0) != 0;
    if (!is_busy) vain_steps_ = 0;
  }
  next_step_ = is_busy ? net::Clock::now() + pause : asleep;
}

net::SocketTask::Wait Worker::wait() const {
  return {next_step_ == asleep ? descriptor_ : -1, POLLIN, next_step_};
}

}  // namespace kvactor::backends::ucx
