#include "runtime/operation/operation_state.hpp"

#include <utility>

#include "core/assert.hpp"
#include "core/model/refusal.hpp"
#include "core/model/tally.hpp"
#include "core/observe/log.hpp"

namespace kvactor::detail {
namespace {

core::OperationId id_for(Gate* gate, const Meter& meter) {
  if (meter.labels) return meter.labels->operation_id;
  return gate != nullptr ? gate->fresh_id() : 0;
}

}  // namespace

void OperationState::call(const Callback& callback, const Status* result) noexcept {
  try {
    callback(result);
  } catch (...) {
    core::log(LogLevel::error, "a callback threw: " + status_of_exception().message(),
              result == nullptr ? nullptr : &result->labels());
  }
}

OperationState::OperationState(std::shared_ptr<Gate> gate, Meter meter)
    : gate_(std::move(gate)), meter_(std::move(meter)), id_(id_for(gate_.get(), meter_)) {}

void OperationState::launch(const core::KeepAlive& keep_alive, bool is_by_caller) noexcept {
  {
    const std::lock_guard lock(mutex_);
    if (stop_code() != Code::ok) return;
    started_ = true;
    is_started_by_caller_ = is_by_caller;
    meter_.admitted();
  }
  guarded([&] { start(keep_alive); });
}

void OperationState::stop(Status reason) noexcept {
  std::unique_lock lock(mutex_);
  if (result_ || stop_code() != Code::ok) return;
  stop_code_.store(reason.code(), std::memory_order_relaxed);
  const bool must_wait = started_ && borrows_buffers();
  const Stopper stopper = stopper_;
  lock.unlock();
  if (!must_wait) {
    complete(failed(std::move(reason)));
  } else if (may_hang()) {
    gate_->give_up_soon(id_);
  }
  if (stopper) (*stopper)();
}

void OperationState::give_up() noexcept {
  complete(failed(core::explained(Code::buffers_not_released)));
}

void OperationState::on_stop(Stopper stopper) noexcept {
  std::unique_lock lock(mutex_);
  // The stopper is kept even if it is called now, because it is what keeps the work alive.
  if (!result_) stopper_ = stopper;
  const bool overdue = stop_code() != Code::ok;
  lock.unlock();
  if (overdue) (*stopper)();
}

void OperationState::poll_before_sleeping(std::function<void()> poll, Duration time) {
  const std::lock_guard lock(mutex_);
  if (result_) return;
  poll_.swap(poll);
  polls_until_ = gate_->now() + time;
}

void OperationState::complete(ResultPointer result) noexcept {
  const std::shared_ptr<OperationState> self = shared_from_this();
  std::unique_lock lock(mutex_);
  if (result_) return;
  std::vector<Callback> callbacks = std::exchange(callbacks_, {});
  const Stopper stopper = std::exchange(stopper_, {});
  const std::function<void()> poll = std::exchange(poll_, {});
  // The credit returns before any waiter wakes, or the waiter's next call could be refused for lack
  // of it.
  Gate::Released released = gate_ ? gate_->release(id_, callbacks.size()) : Gate::Released();
  if (meter_.labels) {
    result->labels_ = meter_.labels;
    meter_.count(*result, gate_->now());
  }
  result_ = std::move(result);
  lock.unlock();

  changed_.notify_all();
  if (meter_.labels && Meter::is_logged(*result_)) log_later();
  for (Callback& callback : callbacks) run(std::move(callback), released.keep_alive, true);
  Gate::start(std::move(released.admitted));
}

/// Logs the failure on the completion thread, since this thread may be the timer's and must not
/// block.
void OperationState::log_later() noexcept try {
  if (core::KeepAlive keep_alive = gate_->keep_alive_for_late_callback(false)) {
    run([kind = meter_.kind](const Status* result) { Meter::log(kind, *result); },
        std::move(keep_alive), false);
  }
} catch (const std::bad_alloc&) {
  // Only the log line is lost: the caller still gets the result.
}

bool OperationState::stop_announcing() {
  const std::lock_guard lock(mutex_);
  if (announcing_ == Announcing::not_yet) announcing_ = Announcing::stopped;
  return announcing_ == Announcing::stopped;
}

void OperationState::announce(std::uint32_t layers, const Status& so_far, std::size_t device,
                              std::shared_ptr<const core::GpuEvent> event) {
  std::unique_lock lock(mutex_);
  if (announcing_ == Announcing::stopped) return;
  announcing_ = Announcing::begun;
  if (so_far_.ok()) so_far_ = so_far;
  progress_.advance(device, layers, std::move(event));
  if (!std::exchange(layers_wanted_, false)) return;
  lock.unlock();
  changed_.notify_all();
}

bool OperationState::sleep(std::unique_lock<std::mutex>& lock, core::Time limit,
                           const std::function<bool()>& done) {
  if (done()) return true;
  if (gate_->is_in_callback()) {
    lock.unlock();
    gate_->expedite(id_);
    lock.lock();
  } else if (std::function<void()> poll = std::exchange(poll_, {})) {
    while (poll && !done() && gate_->now() < std::min(limit, polls_until_)) {
      lock.unlock();
      try {
        poll();
      } catch (...) {
        // The work goes on without this thread's help.
        poll = nullptr;
      }
      lock.lock();
    }
    lock.unlock();
    poll = nullptr;
    lock.lock();
  }
  const bool woken = gate_->wait(lock, changed_, limit, done);
  KVACTOR_ASSERT(woken || limit != core::Time::max());
  return woken;
}

const Status* OperationState::wait() {
  if (is_inherited()) {
    std::call_once(inherited_once_, [this] { inherited_result_ = failed(inherited_handle()); });
    return inherited_result_.get();
  }
  std::unique_lock lock(mutex_);
  sleep(lock, core::Time::max(), [this] { return result_ != nullptr; });
  return result_.get();
}

bool OperationState::wait_for(Duration limit) {
  if (is_inherited()) return true;
  std::unique_lock lock(mutex_);
  if (result_ || limit <= Duration::zero()) return result_ != nullptr;
  return sleep(lock, core::deadline_after(gate_->now(), limit),
               [this] { return result_ != nullptr; });
}

std::optional<Status> OperationState::wait_layer(std::uint32_t layer, std::optional<Stream> stream,
                                                 Duration limit) {
  if (is_inherited()) return inherited_handle();
  if (layers() != 0 && layer >= layers()) {
    return core::refuse(Code::invalid_argument, "there is no layer {}: the load has {}", layer,
                        layers());
  }
  is_asked_for_layers_ = true;
  std::optional<core::GpuEvents> events;
  std::unique_lock lock(mutex_);
  const auto is_there = [&] {
    if (stream && !result_ && !events) events = progress_.events_for(layer);
    const bool done = result_ || events || progress_.is_done(layer);
    layers_wanted_ = layers_wanted_ || !done;
    return done;
  };
  if (!is_there()) {
    if (limit <= Duration::zero()) return std::nullopt;
    const auto end =
        limit == forever ? core::Time::max() : core::deadline_after(gate_->now(), limit);
    if (!sleep(lock, end, is_there)) return std::nullopt;
  }
  Status status = result_ ? *result_ : so_far_;
  if (result_ || !events) return status;
  lock.unlock();
  for (const auto& event : *events) {
    if (Status held = event->make_stream_wait(*stream); !held) return held;
  }
  return status;
}

bool OperationState::notify(Callback callback) {
  if (is_inherited()) return false;
  const std::lock_guard lock(mutex_);
  if (result_) return false;
  callbacks_.push_back(std::move(callback));
  return true;
}

void OperationState::then(Callback callback) {
  if (is_inherited()) {
    call(callback, wait());
    return;
  }
  taken_over_ = true;
  std::unique_lock lock(mutex_);
  if (!result_) {
    callbacks_.push_back(std::move(callback));
    return;
  }
  const bool has_run = started_;
  lock.unlock();
  run(std::move(callback), gate_ ? gate_->keep_alive_for_late_callback(has_run) : nullptr, has_run);
}

/// Requires the result, which no longer changes.
void OperationState::run(Callback callback, core::KeepAlive keep_alive, bool has_credit) {
  if (!keep_alive) {
    call(callback, result_.get());
    return;
  }
  gate_->post_callback(
      std::move(keep_alive), has_credit,
      [callback = std::move(callback), result = result_] { call(callback, result.get()); });
}

}  // namespace kvactor::detail
