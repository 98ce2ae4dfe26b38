#include "backends/transport/ucx/worker.hpp"

#include <algorithm>
#include <utility>

#include <poll.h>

#include "backends/process/exit.hpp"
#include "backends/process/signals.hpp"
#include "backends/transport/ucx/log.hpp"
#include "backends/transport/ucx/parcel.hpp"
#include "backends/transport/ucx/sockets.hpp"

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

Status Worker::listen(unsigned message_id, ucp_am_recv_callback_t callback, void* argument) {
  ucp_am_handler_param_t handler{};
  handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                       UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
  handler.id = message_id;
  handler.flags = UCP_AM_FLAG_WHOLE_MSG;
  handler.arg = argument;
  handler.cb = callback;
  const auto status = context_.ucx.ucp_worker_set_am_recv_handler(handle_, &handler);
  return status == UCS_OK ? Status() : context_.failure(Code::internal_error, "no handler", status);
}

Result<ucp_ep_h> Worker::connect(std::string_view address, ucp_err_handler_t on_failure) {
  ucp_ep_params_t wanted{};
  wanted.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER;
  wanted.address = reinterpret_cast<const ucp_address_t*>(address.data());
  wanted.err_mode = UCP_ERR_HANDLING_MODE_PEER;
  wanted.err_handler = on_failure;
  ucp_ep_h endpoint = nullptr;
  const auto status = context_.ucx.ucp_ep_create(handle_, &wanted, &endpoint);
  if (status != UCS_OK) return context_.failure(Code::unreachable, "no connection", status);
  keep_from_children(sockets_watched_by(descriptor_));
  return endpoint;
}

ucs_status_t Worker::greet(ucp_ep_h endpoint, std::string_view text) {
  const ucp_request_param_t how{};
  void* const flush = context_.ucx.ucp_ep_flush_nbx(endpoint, &how);
  rouse();
  if (flush == nullptr) return send_greeting(endpoint, text);
  if (UCS_PTR_IS_ERR(flush)) return UCS_PTR_STATUS(flush);
  greetings_[endpoint] = {flush, text};
  return UCS_OK;
}

bool Worker::send_due_greetings() {
  return 0 != std::erase_if(greetings_, [this](const auto& entry) {
           const auto& [endpoint, greeting] = entry;
           const ucs_status_t status = context_.ucx.ucp_request_check_status(greeting.flush);
           if (status == UCS_INPROGRESS) return false;
           context_.ucx.ucp_request_free(greeting.flush);
           if (status == UCS_OK) send_greeting(endpoint, greeting.text);
           return true;
         });
}

ucs_status_t Worker::send_greeting(ucp_ep_h endpoint, std::string_view text) {
  ucp_request_param_t how{};
  how.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
  // A rendezvous would start the handshake.
  how.flags = UCP_AM_SEND_FLAG_EAGER;
  void* const request = context_.ucx.ucp_am_send_nbx(endpoint, greeting_message_id, nullptr, 0,
                                                     text.data(), text.size(), &how);
  rouse();
  if (!UCS_PTR_IS_PTR(request)) return UCS_PTR_STATUS(request);
  context_.ucx.ucp_request_free(request);
  return UCS_OK;
}

void Worker::close_endpoint(ucp_ep_h endpoint) {
  const ExitGuard step;
  if (step.is_too_late()) return;
  const Log unheard;
  if (const auto greeting = greetings_.extract(endpoint)) {
    context_.ucx.ucp_request_free(greeting.mapped().flush);
  }
  ucp_request_param_t how{};
  how.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
  how.flags = UCP_EP_CLOSE_FLAG_FORCE;
  void* const request = context_.ucx.ucp_ep_close_nbx(endpoint, &how);
  if (UCS_PTR_IS_PTR(request)) context_.ucx.ucp_request_free(request);
}

void Worker::progress() {
  const ExitGuard step;
  if (!is_busy_ || step.is_too_late()) return;
  const bool has_worked = context_.ucx.ucp_worker_progress(handle_) != 0;
  if (send_due_greetings() || has_worked) {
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

}  // namespace kvactor::backends::ucx
