#include "backends/ucx/worker.hpp"

#include <algorithm>
#include <utility>

#include <poll.h>

#include "backends/exit.hpp"
#include "backends/signals.hpp"
#include "backends/ucx/log.hpp"
#include "backends/ucx/sockets.hpp"

namespace kvactor::backends::ucx {
namespace {

constexpr int vain_steps_per_ms = 16;
constexpr int max_pause_ms = 20;

}  // namespace

Status Worker::open() {
  const Library& ucx = context_.ucx;
  const SignalsBlocked blocked;
  const Sockets before = listening_sockets();

  ucp_worker_params_t wanted{};
  wanted.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
  wanted.thread_mode = UCS_THREAD_MODE_SERIALIZED;
  ucp_worker_h worker = nullptr;
  ucs_status_t status = ucx.ucp_worker_create(context_.handle(), &wanted, &worker);
  if (status != UCS_OK) return context_.failure(Code::out_of_resources, "no worker", status);
  handle_ = worker;

  ucp_address_t* address = nullptr;
  std::size_t size_bytes = 0;
  status = ucx.ucp_worker_get_efd(handle_, &descriptor_);
  if (status == UCS_OK) status = ucx.ucp_worker_get_address(handle_, &address, &size_bytes);
  if (status != UCS_OK) return context_.failure(Code::out_of_resources, "no worker", status);
  address_.assign(reinterpret_cast<const char*>(address), size_bytes);
  ucx.ucp_worker_release_address(handle_, address);

  keep_from_children(listeners_of(address_, before));
  return {};
}

void Worker::close() {
  const ExitGuard step;
  if (handle_ == nullptr || step.is_too_late()) return;
  // It warns of every request that is cut short.
  const Log unheard;
  context_.ucx.ucp_worker_destroy(std::exchange(handle_, nullptr));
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
}

void Worker::progress() {
  const ExitGuard step;
  if (!is_busy_ || step.is_too_late()) return;
  if (context_.ucx.ucp_worker_progress(handle_) != 0) {
    vain_steps_ = 0;
    return;
  }
  is_busy_ = context_.ucx.ucp_worker_arm(handle_) == UCS_ERR_BUSY;
  vain_steps_ = std::min(vain_steps_ + 1, max_pause_ms * vain_steps_per_ms);
  if (pause_ms() == 0) return;
  pollfd events{descriptor_, POLLIN, 0};
  is_busy_ = is_busy_ || poll(&events, 1, 0) != 0;
  if (!is_busy_) vain_steps_ = 0;
}

int Worker::pause_ms() const {
  return vain_steps_ / vain_steps_per_ms;
}

void Worker::hide_connections() const {
  keep_from_children(sockets_watched_by(descriptor_));
}

}  // namespace kvactor::backends::ucx
