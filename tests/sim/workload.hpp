#pragma once

#include <map>
#include <vector>

#include "tests/sim/calls.hpp"

namespace kvactor::sim {

/// The callers: every call of the API, on a few keys, so that calls meet.
class Workload {
 public:
  /// Keys are paths through a binary tree, and these are all of them.
  static std::vector<Key> all_keys();

  Workload(Story& story, Dice& dice, Fleet& fleet, Calls& calls);

  /// Makes a call, cancels one or lets go of a session. None of that waits.
  void act();
  /// Drops a call, which waits for it.
  void drop_call();
  void drop_sessions() { sessions_.clear(); }

  /// A call of one or all parts, without other options.
  const Call& start(OperationKind kind, Machine& machine, std::vector<Key> keys, Duration timeout,
                    std::optional<std::size_t> part = {});
  /// Such a call with ample time, which has ended when this returns.
  const Call& finish(OperationKind kind, Machine& machine, std::vector<Key> keys,
                     std::optional<std::size_t> part = {});

 private:
  struct Session {
    WriteSession handle;
    Machine* machine = nullptr;
    const test::Node* node = nullptr;
    std::vector<Key> keys;
    Mask skip;
    bool is_joined = false;
  };

  OperationKind pick_kind();
  std::vector<Key> pick_keys(OperationKind kind, const Machine& machine);
  Call pick_call(OperationKind kind, Machine& machine, std::vector<Key> keys);
  Buffers describe(Call& call);
  Call& submit(Call given, const Session* session = nullptr);
  void use_session();

  Story& story_;
  Dice& dice_;
  Fleet& fleet_;
  Calls& calls_;
  std::vector<Session> sessions_;
  /// The keys of each machine's last match. As in an engine, many of its loads are for those.
  std::map<const Machine*, std::vector<Key>> matched_;
  /// How this seed's callers differ from others: one call in so many does that.
  std::uint64_t haste_odds_;
  std::uint64_t removal_odds_;
  std::uint64_t reset_odds_;
  std::uint64_t cancel_odds_;
  std::uint64_t session_odds_;
  std::uint64_t depth_;
};

}  // namespace kvactor::sim
