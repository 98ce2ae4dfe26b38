#include "runtime/operation/gate.hpp"

#include <algorithm>
#include <utility>

#include "core/model/refusal.hpp"
#include "core/model/tally.hpp"
#include "runtime/operation/operation_state.hpp"

namespace kvactor::detail {
namespace {

/// How long a stopped operation waits for its GPU. This is hundreds of times what queued chunks
/// take, and less than shutdown waits.
constexpr Duration hung_after = std::chrono::seconds(1);

thread_local const Gate* gate_in_callback = nullptr;

/// A keep-alive outlasts its operation by a moment even when all is well. The slack keeps that from
/// looking like overload to a caller with a limit of one operation.
std::uint64_t keep_alive_limit(std::uint64_t max_operations) {
  constexpr std::uint64_t slack = 256;
  return std::min(max_operations, std::uint64_t{1} << 60U) * 2 + slack;
}

}  // namespace

Gate::Gate(std::uint64_t max_operations, std::uint64_t max_bytes, Hooks hooks,
           std::uint64_t last_id)
    : hooks_(std::move(hooks)),
      max_keep_alives_(keep_alive_limit(max_operations)),
      last_id_(last_id),
      admission_(max_operations, max_bytes) {}

void Gate::submit(const std::shared_ptr<OperationState>& operation, core::Time deadline,
                  std::optional<core::Credit> credit, WhenFull when_full) {
  std::vector<Admitted> admitted;
  Status refused;
  if (const std::lock_guard lock(mutex_); phase_ != Phase::open) {
    refused = core::explained(Code::shut_down);
  } else if (credit && credit->traffic == core::Traffic::retention &&
             admission_.has_most_retentions()) {
    refused = core::refuse(
        Code::overloaded,
        "{} retains and releases are unfinished (a quarter of limits.queued_operations)",
        admission_.max_retentions());
  } else {
    const core::OperationId id = operation->id();
    const Live& live = live_[id] = {operation, deadline, credit, credit.has_value()};
    if (credit) {
      admission_.enqueue(*credit);
      admitted = admit();
    } else {
      admitted.push_back({operation, make_keep_alive(for_other)});
    }
    if (live.waiting) refused = refusal(when_full);
    if (refused.ok()) {
      deadlines_.add(id, deadline);
      rearm();
    } else {
      admission_.dequeue(*credit);
      live_.erase(id);
    }
  }
  if (!refused.ok()) operation->stop(std::move(refused));
  // The caller's own operation comes last, since it may do its work on this thread.
  core::KeepAlive own;
  if (!admitted.empty() && admitted.back().operation == operation) {
    own = std::move(admitted.back().keep_alive);
    admitted.pop_back();
  }
  start(std::move(admitted));
  if (own) operation->launch(own, true);
}

/// Returns why an operation that has just been queued must be refused, or `ok` if it may wait.
Status Gate::refusal(WhenFull when_full) const {
  const std::uint64_t limit = admission_.max_operations();
  if (admission_.waiting() > limit) {
    return core::refuse(Code::overloaded,
                        "{} operations are already waiting (limits.queued_operations)", limit);
  }
  if (when_full == WhenFull::wait) return {};
  if (admission_.operations() >= limit || keep_alives_[for_operation] >= max_keep_alives_) {
    return core::refuse(Code::overloaded,
                        "the limit of {} operations is reached (limits.queued_operations)", limit);
  }
  return core::refuse(Code::overloaded,
                      "{} bytes are being copied, of at most {} (limits.queued_bytes)",
                      admission_.bytes(), admission_.max_bytes());
}

Gate::Released Gate::release(core::OperationId id, std::size_t callbacks) {
  const std::lock_guard lock(mutex_);
  if (const auto found = live_.find(id); found != live_.end()) {
    const Live& live = found->second;
    if (live.waiting) {
      admission_.dequeue(*live.credit);
    } else if (live.credit) {
      admission_.give_back(*live.credit);
    }
    deadlines_.erase(id, live.deadline);
    live_.erase(found);
  }
  if (phase_ > Phase::closing) return {};
  for (std::size_t i = 0; i < callbacks; ++i) admission_.add_callback();
  // While closing, always make a keep-alive: its destructor is what notices that nothing is left.
  const bool needs_keep_alive = callbacks != 0 || phase_ == Phase::closing;
  return {admit(), needs_keep_alive ? make_keep_alive(for_other) : nullptr};
}

std::vector<Gate::Admitted> Gate::admit() {
  std::vector<Admitted> admitted;
  while (phase_ == Phase::open && keep_alives_[for_operation] < max_keep_alives_) {
    const std::optional<core::Credit> credit = admission_.admit();
    if (!credit) break;
    Live& live = live_.at(credit->id);
    live.waiting = false;
    admitted.push_back({live.operation, make_keep_alive(for_operation)});
  }
  return admitted;
}

void Gate::start(std::vector<Admitted> admitted) {
  // An operation that ends as it starts admits the next, which must not nest: thousands may wait.
  thread_local std::vector<Admitted>* outer = nullptr;
  if (outer != nullptr) {
    std::ranges::move(admitted, std::back_inserter(*outer));
    return;
  }
  outer = &admitted;
  for (std::size_t done = 0; done != admitted.size();) {
    const Admitted next = std::move(admitted[done++]);
    next.operation->launch(next.keep_alive);
  }
  outer = nullptr;
}

struct Gate::KeepAliveHolder : core::KeepAliveToken {
  KeepAliveHolder(std::shared_ptr<Gate> issuer, KeepAliveKind its_kind)
      : gate(std::move(issuer)), kind(its_kind) {
    ++gate->keep_alives_[kind];
  }
  KeepAliveHolder(const KeepAliveHolder&) = delete;
  KeepAliveHolder& operator=(const KeepAliveHolder&) = delete;
  ~KeepAliveHolder() { gate->retire_keep_alive(kind); }

  std::shared_ptr<Gate> gate;
  KeepAliveKind kind;
};

core::KeepAlive Gate::make_keep_alive(KeepAliveKind kind) {
  return std::make_shared<KeepAliveHolder>(shared_from_this(), kind);
}

void Gate::retire_keep_alive(KeepAliveKind kind) {
  std::unique_lock lock(mutex_);
  --keep_alives_[kind];
  if (phase_ == Phase::closing && all_keep_alives() == 0 && live_.empty()) {
    phase_ = Phase::stopping;
    lock.unlock();
    std::exchange(on_drained_, {})();
    lock.lock();
    phase_ = Phase::drained;
    drained_.notify_all();
    return;
  }
  std::vector<Admitted> admitted = admit();
  lock.unlock();
  start(std::move(admitted));
}

core::KeepAlive Gate::enter() {
  if (is_inherited()) return nullptr;
  const std::lock_guard lock(mutex_);
  return phase_ == Phase::open ? make_keep_alive(for_other) : nullptr;
}

core::KeepAlive Gate::keep_alive_for_late_callback(bool takes_credit) {
  const std::lock_guard lock(mutex_);
  // A callback that retries would overflow the stack if its successor ran inside it.
  const bool far_behind = keep_alives_[for_late_callback] >= max_keep_alives_ && !is_in_callback();
  if (phase_ > Phase::closing || far_behind) return nullptr;
  core::KeepAlive keep_alive = make_keep_alive(for_late_callback);
  if (takes_credit) admission_.add_callback();
  return keep_alive;
}

void Gate::expedite(core::OperationId id) {
  std::vector<Admitted> admitted;
  if (const std::lock_guard lock(mutex_); phase_ == Phase::open) {
    const auto found = live_.find(id);
    if (found == live_.end() || !std::exchange(found->second.waiting, false)) return;
    admission_.force(*found->second.credit);
    admitted.push_back({found->second.operation, make_keep_alive(for_operation)});
  }
  start(std::move(admitted));
}

void Gate::post_callback(core::KeepAlive keep_alive, bool has_credit,
                         std::function<void()> callback) {
  // The caller's copy of the keep-alive keeps the actors running until the message is sent.
  hooks_.post([this, keep_alive, has_credit, callback = std::move(callback)]() mutable {
    if (has_credit) {
      std::unique_lock lock(mutex_);
      admission_.start_callback();
      std::vector<Admitted> admitted = admit();
      lock.unlock();
      start(std::move(admitted));
    }
    // The callback's captures are destroyed while this thread still counts as inside a callback,
    // since one of them may be the runtime.
    const Gate* const before = std::exchange(gate_in_callback, this);
    std::exchange(callback, {})();
    gate_in_callback = before;
  });
}

bool Gate::is_in_callback() const {
  return gate_in_callback == this;
}

void Gate::expire() {
  std::vector<Live> due;
  if (const std::lock_guard lock(mutex_); phase_ <= Phase::closing) {
    for (const core::OperationId id : deadlines_.take_due(now())) due.push_back(live_.at(id));
    rearm();
  }
  for (const Live& live : due) {
    if (live.overdue) {
      live.operation->give_up();
    } else {
      live.operation->stop(core::explained(Code::sdk_timeout));
    }
  }
}

void Gate::give_up_soon(core::OperationId id) {
  const std::lock_guard lock(mutex_);
  const auto found = live_.find(id);
  if (found == live_.end()) return;
  Live& live = found->second;
  deadlines_.erase(id, std::exchange(live.deadline, now() + hung_after));
  deadlines_.add(id, live.deadline);
  live.overdue = true;
  rearm();
}

void Gate::rearm() {
  if (const auto when = deadlines_.rearm(now())) hooks_.set_timer(*when);
}

void Gate::close(std::function<void()> on_drained) {
  core::KeepAlive keep_alive;
  std::vector<std::shared_ptr<OperationState>> operations;
  if (const std::lock_guard lock(mutex_); phase_ == Phase::open) {
    phase_ = Phase::closing;
    on_drained_ = std::move(on_drained);
    keep_alive = make_keep_alive(for_other);
    for (const auto& [id, live] : live_) operations.push_back(live.operation);
  }
  for (const auto& operation : operations) operation->stop(core::explained(Code::shut_down));
}

bool Gate::wait_until_drained(core::Time limit) {
  std::unique_lock lock(mutex_);
  return wait(lock, drained_, limit, [this] { return phase_ == Phase::drained; });
}

bool Gate::wait(std::unique_lock<std::mutex>& lock, std::condition_variable& changed,
                core::Time limit, const std::function<bool()>& done) const {
  if (hooks_.step) {
    for (bool more = true; more && !done(); lock.lock()) {
      lock.unlock();
      more = hooks_.step(limit);
    }
  } else if (limit == core::Time::max()) {
    changed.wait(lock, done);
  } else {
    changed.wait_until(lock, limit, done);
  }
  return done();
}

Gate::Usage Gate::usage() {
  const std::lock_guard lock(mutex_);
  return {admission_.operations(), admission_.bytes(), admission_.waiting(), all_keep_alives()};
}

}  // namespace kvactor::detail
