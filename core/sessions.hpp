#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "core/deadlines.hpp"
#include "core/item.hpp"
#include "core/tally.hpp"
#include "kvactor/options.hpp"
#include "kvactor/result.hpp"

namespace kvactor::core {

/// The open write sessions of one cache: what each has reserved and written, and when it expires.
class Sessions {
 public:
  /// Slots that a write has filled.
  struct Filled {
    LeaseId lease = 0;
    std::vector<Item> items;
    /// `ok` for the items to publish.
    std::vector<Code> codes;
  };

  /// What is left to do when a session has closed.
  struct Remains {
    WriteId write = 0;
    std::deque<Filled> filled;
    /// Reservations that will not be published.
    std::vector<Item> unused;
    /// The blocks' codes, as far as they are known before publishing.
    Tally tally;
  };

  explicit Sessions(std::size_t max_sessions) : max_sessions_(max_sessions) {}

  /// Opens a session. A save's is as short as its operation, which admission has counted already;
  /// any other counts against the limits, with the number of items that it may reserve.
  Status open(WriteId write, std::uint64_t epoch, Time expiry,
              std::optional<std::size_t> counted_items);

  /// Adds the next items, before the directory is asked for them, so that closing the session
  /// frees them even if it overtakes the answer. False if the session is not open.
  bool add(WriteId write, std::span<const Item> items);
  /// Records the directory's answer for the items that were added last.
  bool record(WriteId write, std::span<const Code> codes);

  /// For each item: `ok` if it is the session's and not yet written, or why not.
  std::optional<std::vector<Code>> claim(WriteId write, std::span<const Item> items);

  /// Like `claim`, and marks the `ok` items as written. With `keep`, the session owns the lease
  /// until it closes; otherwise the caller publishes it now.
  std::optional<Filled> fill(WriteId write, LeaseId lease, std::span<const Item> items, bool keep);

  /// Closes a session of `blocks` blocks, to publish what was written apart from `skip`.
  std::optional<Remains> finish(WriteId write, std::size_t blocks, const Mask& skip);
  /// Closes a session without publishing any more.
  std::optional<Remains> abort(WriteId write);

  /// The counted sessions that were begun in an earlier epoch, oldest first.
  [[nodiscard]] std::vector<WriteId> counted_before(std::uint64_t epoch) const;

  std::vector<WriteId> take_expired(Time now) { return expiries_.take_due(now); }
  /// See `Deadlines::rearm`.
  std::optional<Time> rearm(Time now) { return expiries_.rearm(now); }

 private:
  enum class State : std::uint8_t { reserved, kept, published, stored_before, anothers };

  struct Session {
    std::uint64_t epoch = 0;
    Time expiry;
    std::optional<std::size_t> counted_items;
    std::vector<Item> items;
    std::vector<State> states;
    std::deque<Filled> filled;
  };

  Session* find(WriteId write);
  std::optional<Session> close(WriteId write);
  static std::vector<Code> claim(Session& session, std::span<const Item> items, State mark);

  std::size_t max_sessions_;
  absl::flat_hash_map<WriteId, Session> sessions_;
  Deadlines expiries_;
  std::size_t counted_sessions_ = 0;
  std::size_t counted_items_ = 0;
};

}  // namespace kvactor::core
