#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "backends/process/fork.hpp"
#include "core/admission/admission.hpp"
#include "core/admission/deadlines.hpp"
#include "core/admission/keep_alive.hpp"
#include "kvactor/options.hpp"
#include "kvactor/result.hpp"

namespace kvactor::detail {

class OperationState;

/// The only way from callers' threads to the actors. The gate admits operations, holds each until
/// it completes, ends them at their deadlines, and knows when the last has left, so that the actors
/// can stop. It does not depend on CAF.
///
/// An operation's credit returns when it completes, but its keep-alive only when no actor has a
/// message about it any more. Limiting both keeps the mailbox of a stalled actor bounded, however
/// many operations time out on it.
///
/// An operation's lock may be held while taking the gate's, never the other way round.
class Gate : public std::enable_shared_from_this<Gate> {
 public:
  /// What the gate needs from the actor system. `set_timer` and `post` are called only while the
  /// actors run.
  struct Hooks {
    /// Schedules a call of `expire` at the given time.
    std::function<void(core::Time)> set_timer;
    /// Runs a function on the completion actor.
    std::function<void(std::function<void()>)> post;
    std::function<core::Time()> now;
    /// If set, a thread that waits calls this instead of sleeping, until it returns false. It is
    /// given the time at which the wait would end.
    std::function<bool(core::Time)> step;
  };

  struct Admitted {
    std::shared_ptr<OperationState> operation;
    core::KeepAlive keep_alive;
  };

  /// What the caller of `release` must act on, once it has unlocked the operation.
  struct Released {
    std::vector<Admitted> admitted;
    /// Keeps the actors running for the operation's callbacks. Null if the gate has drained.
    core::KeepAlive keep_alive;
  };

  struct Usage {
    std::uint64_t operations = 0;
    std::uint64_t bytes = 0;
    std::size_t waiting = 0;
    std::size_t keep_alives = 0;
  };

  Gate(std::uint64_t max_operations, std::uint64_t max_bytes, Hooks hooks,
       std::uint64_t last_id = 0);

  [[nodiscard]] core::Time now() const { return hooks_.now(); }
  std::uint64_t fresh_id() { return last_id_.fetch_add(1, std::memory_order_relaxed) + 1; }
  [[nodiscard]] bool is_inherited() const { return fork_detector_.is_inherited(); }

  /// Starts, queues or fails the operation. An operation that needs no credit is never queued.
  void submit(const std::shared_ptr<OperationState>& operation, core::Time deadline,
              std::optional<core::Credit> credit, WhenFull when_full);
  /// Forgets a completed operation, and counts its callbacks as pending.
  Released release(core::OperationId id, std::size_t callbacks);
  static void start(std::vector<Admitted> admitted);

  /// Returns a keep-alive for work that is not an operation, or null once the gate is closed.
  core::KeepAlive enter();

  /// Returns a keep-alive for the callback of an operation that is already complete. Returns null
  /// if the actors have stopped, or if too many such callbacks are queued. The callback of an
  /// operation that never ran must take no credit, or callbacks that retry refused calls would keep
  /// each other refused for ever.
  core::KeepAlive keep_alive_for_late_callback(bool takes_credit);
  /// Queues a callback. Its credit, if it has one, returns when it starts.
  void post_callback(core::KeepAlive keep_alive, bool has_credit, std::function<void()> callback);
  /// Starts a waiting operation past the limits, because a callback is about to wait for it. The
  /// credits that it needs may be held by the callbacks that are queued behind that one.
  void expedite(core::OperationId id);
  /// Whether this thread is inside a callback from `post_callback`.
  [[nodiscard]] bool is_in_callback() const;

  void expire();
  /// Schedules `OperationState::give_up` after a grace period, for an operation that has been told
  /// to stop and whose GPU may have hung.
  void give_up_soon(core::OperationId id);

  /// Stops every operation and refuses new ones. `on_drained` is called when the last keep-alive is
  /// destroyed.
  void close(std::function<void()> on_drained);
  /// Waits until `on_drained` has returned, and returns false if `limit` comes first.
  bool wait_until_drained(core::Time limit);

  /// Sleeps on `changed` until `done` or `limit`, and returns `done()`.
  bool wait(std::unique_lock<std::mutex>& lock, std::condition_variable& changed, core::Time limit,
            const std::function<bool()>& done) const;

  Usage usage();

 private:
  enum class Phase : std::uint8_t { open, closing, stopping, drained };

  struct Live {
    std::shared_ptr<OperationState> operation;
    core::Time deadline;
    std::optional<core::Credit> credit;
    bool waiting = false;
    /// Whether `deadline` is now the end of the grace period from `give_up_soon`.
    bool overdue = false;
  };

  /// The first two kinds of keep-alive have a limit each, and the last has none.
  enum KeepAliveKind : std::uint8_t { for_operation, for_late_callback, for_other };
  struct KeepAliveHolder;

  core::KeepAlive make_keep_alive(KeepAliveKind kind);
  void retire_keep_alive(KeepAliveKind kind);
  [[nodiscard]] std::size_t all_keep_alives() const {
    return keep_alives_[0] + keep_alives_[1] + keep_alives_[2];
  }
  std::vector<Admitted> admit();
  void rearm();
  [[nodiscard]] Status refusal(WhenFull when_full) const;

  const Hooks hooks_;
  const backends::ForkDetector fork_detector_;
  const std::uint64_t max_keep_alives_;
  std::atomic<std::uint64_t> last_id_;

  std::mutex mutex_;
  std::condition_variable drained_;
  Phase phase_ = Phase::open;
  core::Admission admission_;
  core::Deadlines deadlines_;
  std::map<core::OperationId, Live> live_;
  std::array<std::size_t, 3> keep_alives_{};
  std::function<void()> on_drained_;
};

}  // namespace kvactor::detail
