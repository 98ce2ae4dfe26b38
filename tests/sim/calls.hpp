#pragma once

#include <deque>
#include <functional>
#include <map>
#include <variant>
#include <vector>

#include "tests/sim/ledger.hpp"

namespace kvactor::sim {

/// One call of the API, and the caller's memory for it.
struct Call {
  using Any = std::variant<Operation<Report>, Load, Operation<WriteSession>, Operation<Inspection>,
                           Operation<Epoch>, Operation<Flushed>>;

  std::size_t number = 0;
  OperationKind kind = OperationKind::match;
  Machine* machine = nullptr;
  const test::Node* node = nullptr;
  std::vector<Key> keys;
  /// A flag for each of the spec's.
  std::vector<bool> parts;
  Options options;
  /// Block after block, each with the parts that the call names.
  std::vector<std::byte> bytes;
  bool is_on_gpu = false;
  Any operation;

  Moment begun = 0;
  Duration due{};
  std::uint64_t upsets_before = 0;
  bool began_whole = false;
  /// The hits of its node's own pool and disk when it began.
  std::uint64_t own_hits_before = 0;
  std::optional<Ledger::Write> write;
  std::uint32_t layers_checked = 0;
  bool has_had_grace = false;
  bool is_dropped = false;
  int callbacks_owed = 0;

  /// Nothing until it has completed.
  std::optional<Code> code;
  std::vector<Code> codes;
};

/// Watches every call for the promises about bytes, answers and buffers.
class Calls {
 public:
  Calls(Story& story, Fleet& fleet, Ledger& ledger)
      : story_(story), fleet_(fleet), ledger_(ledger) {}

  /// Is handed each session that opens.
  std::function<void(const Call&, WriteSession)> on_session;

  /// Completes `given`, which has its kind, machine, keys, parts and options, with its memory.
  Call& prepare(Call given);
  void watch(Call& call, Call::Any operation);
  void add_callback(Call& call);
  void drop(Call& call);
  [[nodiscard]] const std::vector<Call*>& pending() const { return pending_; }

  /// After each move.
  void look();
  /// Before the bytes of each copy move.
  void check_runs(std::span<const core::Run> runs) const;
  /// Requires that nothing can move until the clock does. Gives the next time to check.
  Duration check_deadlines();
  /// Once the last node has stopped.
  void check_ends() const;

 private:
  void complete(Call& call);
  /// For a removal or a reset that is `ok` or `incomplete`.
  void note_removal(const Call& call);
  void check_layers(Call& call);
  void check_block(const Call& call, std::size_t block, std::uint32_t layers) const;

  Story& story_;
  Fleet& fleet_;
  Ledger& ledger_;
  std::deque<Call> calls_;
  std::vector<Call*> pending_;
  /// By where their memory ends.
  std::map<const std::byte*, const Call*> by_memory_;
};

}  // namespace kvactor::sim
