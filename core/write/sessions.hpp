#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include "core/admission/deadlines.hpp"
#include "core/cluster/node.hpp"
#include "core/model/item.hpp"
#include "core/model/tally.hpp"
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
    /// If not 0, the slots are on that node, in a session of its own whose id is `lease`.
    cluster::NodeId holder = 0;
  };

  struct Terms {
    std::uint64_t epoch = 0;
    Time expiry;
    /// A save's session is as short as its operation, which admission has counted already. Any
    /// other counts against the limits, with the number of items that it may reserve.
    std::optional<std::size_t> counted_items;
    /// If not 0, it is a branch: it keeps slots for a session on that node.
    cluster::NodeId root = 0;
    /// It reserves only on this node.
    bool is_local = false;

    /// Whether its parts come from another node's pool, and not from a caller.
    [[nodiscard]] bool is_copy() const { return is_local && root == 0; }
  };

  /// What is left to do when a session has closed.
  struct Remains {
    WriteId write = 0;
    std::deque<Filled> filled;
    /// Reservations that will not be published.
    std::vector<Item> unused;
    /// The blocks' codes, as far as they are known before publishing.
    Tally tally;
    /// See `Terms`.
    bool is_local = false;
    bool is_copy = false;

    /// Takes as many unused reservations as fit in one message.
    std::vector<Item> take_unused();
    /// Records how the commit of the first of `filled` has ended, and removes it.
    void committed(std::vector<Code> codes);
  };

  explicit Sessions(std::size_t max_sessions) : max_sessions_(max_sessions) {}

  Status open(WriteId write, const Terms& terms);
  /// Null if the session is not open.
  [[nodiscard]] const Terms* terms(WriteId write) const;

  /// Adds the next items, before the directory is asked for them, so that closing the session
  /// frees them even if it overtakes the answer. False if the session is not open.
  bool add(WriteId write, std::span<const Item> items);
  /// Records the directory's answer for the items that were added last.
  bool record(WriteId write, std::span<const Code> codes);

  /// For each item: `ok` if it is the session's and not yet written, or why not. It fails if
  /// the session has ended, or was begun with other items.
  Result<std::vector<Code>> claim(WriteId write, std::span<const Item> items);

  /// Like `claim`, and marks the `ok` items as written. With `keep`, the session owns the lease
  /// until it closes; otherwise the caller publishes it now.
  Result<Filled> fill(WriteId write, Filled filled, bool keep);

  /// Closes a session of at least `blocks` blocks, to publish what was written apart from `skip`.
  std::optional<Remains> finish(WriteId write, std::size_t blocks, const Mask& skip);
  /// Closes a session without publishing any more.
  std::optional<Remains> abort(WriteId write);

  /// The counted sessions that were begun in an earlier epoch, oldest first.
  [[nodiscard]] std::vector<WriteId> counted_before(std::uint64_t epoch) const;

  /// The branches whose sessions are on that node, or with 0 on any, oldest first.
  [[nodiscard]] std::vector<WriteId> branches_of(cluster::NodeId root) const;

  [[nodiscard]] bool has_expired(Time now) const { return expiries_.has_due(now); }
  std::vector<WriteId> take_expired(Time now) { return expiries_.take_due(now); }
  /// See `Deadlines::rearm`.
  std::optional<Time> rearm(Time now) { return expiries_.rearm(now); }

 private:
  enum class State : std::uint8_t { reserved, kept, published, stored_before, anothers };

  struct Session : Terms {
    std::vector<Item> items;
    std::vector<State> states;
    std::deque<Filled> filled;
  };

  Session* find(WriteId write);
  std::optional<Session> close(WriteId write);
  Result<std::vector<Code>> claim(WriteId write, std::span<const Item> items, State mark);
  [[nodiscard]] std::vector<WriteId> those(absl::FunctionRef<bool(const Terms&)> wanted) const;

  std::size_t max_sessions_;
  absl::flat_hash_map<WriteId, Session> sessions_;
  Deadlines expiries_;
  std::size_t counted_sessions_ = 0;
  std::size_t counted_items_ = 0;
};

/// Voids the blocks of which `checked`, with a code for each item, has a part voided.
Sessions::Filled voided_by(Sessions::Filled filled, std::span<const Code> checked);

/// How to finish the branch that has the slots of `filled`.
struct BranchEnd {
  /// For each block, whether the branch leaves it unpublished.
  std::vector<bool> skip;
  /// The items that the root session has reserved. It releases them once the branch has answered.
  std::vector<Item> reserved;
};
BranchEnd end_of_branch(const Sessions::Filled& filled);

/// The code for each item of `filled`, given the branch's reply: its status, and its blocks' codes.
std::vector<Code> codes_after_branch(const Sessions::Filled& filled, Code status,
                                     std::span<const Code> blocks);

}  // namespace kvactor::core
