#include "kvactor/operation.hpp"

#include "backends/process/fork.hpp"
#include "core/model/tally.hpp"
#include "core/observe/log.hpp"
#include "runtime/operation/operation_state.hpp"

namespace kvactor::detail {

OperationHandle::OperationHandle(std::shared_ptr<OperationState> state) noexcept
    : state_(std::move(state)) {}

OperationHandle::OperationHandle(OperationHandle&& other) noexcept = default;

OperationHandle& OperationHandle::operator=(OperationHandle&& other) noexcept {
  const OperationHandle dropped(std::exchange(state_, std::move(other.state_)));
  return *this;
}

OperationHandle::~OperationHandle() {
  if (!state_) return;
  if (state_->is_inherited()) {
    backends::leak(std::move(state_));
  } else if (!state_->is_taken_over()) {
    if (!wait_for(Duration::zero())) cancel();
    // The caller may never have read the result, and would assume that the buffers are free.
    if (const Status* result = wait(); result->code() == Code::buffers_not_released) {
      core::log(LogLevel::error, result->message(), &result->labels());
    }
  }
}

const Status* OperationHandle::wait() const noexcept {
  return state_ ? state_->wait() : nullptr;
}

bool OperationHandle::wait_for(Duration limit) const noexcept {
  return !state_ || state_->wait_for(limit);
}

std::optional<Status> OperationHandle::wait_layer(std::uint32_t layer, std::optional<Stream> stream,
                                                  Duration limit) const noexcept {
  if (!state_) return Status(Code::invalid_argument, "there is no operation");
  return state_->wait_layer(layer, stream, limit);
}

void OperationHandle::cancel() const noexcept {
  if (state_ && !state_->is_inherited()) {
    state_->stop(core::explained(Code::cancelled));
  }
}

void OperationHandle::then(Callback callback) const noexcept {
  if (state_) {
    // The callback may run at once, and destroy this handle.
    std::shared_ptr(state_)->then(std::move(callback));
  } else {
    OperationState::call(callback, nullptr);
  }
}

bool OperationHandle::notify(Callback callback) const noexcept {
  return state_ && std::shared_ptr(state_)->notify(std::move(callback));
}

}  // namespace kvactor::detail
