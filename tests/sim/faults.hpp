#pragma once

#include <functional>
#include <map>
#include <vector>

#include "tests/sim/ledger.hpp"

namespace kvactor::sim {

/// What goes wrong. Each seed leaves out about half of the kinds, so that the rest get their turn.
class Faults {
 public:
  Faults(Story& story, Dice& dice, Fleet& fleet, Ledger& ledger);

  /// Perhaps starts a fault, and ends those whose time is up. It may wait for a node.
  void act();
  /// Whether the next copy between host memories fails.
  bool fails_copy();
  /// Ends every fault, and starts every machine that is down.
  void end_all();
  /// Whether a disk may hold damage that nobody has found yet.
  [[nodiscard]] bool has_left_damage() const { return has_left_damage_; }
  [[nodiscard]] bool has_lied() const { return has_lied_; }

 private:
  enum class Kind : std::uint8_t {
    crash,
    power_loss,
    shutdown,
    outage,
    freeze,
    stalled_actor,
    partition,
    cut_pair,
    silent_leader,
    leader_change,
    cut_streams,
    flipped_bits,
    slow_disk,
    hung_disk,
    failing_disk,
    lying_disk,
    crash_in_io,
    full_disk,
    unplugged_disk,
    failed_copies,
    cuda_errors,
    hung_gpu,
  };

  void begin(Kind kind, Machine& machine);
  void begin_on_disk(Kind kind, Machine& machine);
  /// Tells of a fault, and has `undo` called after a while.
  void last(const char* name, Machine& machine, std::function<void()> undo, Duration longest = 5s);
  void upset(const char* name, Machine& machine, bool test::Node::*flag);
  void cut_pair(Machine& machine);
  void silence_leader();
  void restart_later(const char* name, Machine& machine);
  void misbehave(Machine& machine, test::SimDisk& disk, std::vector<test::SimDisk::Fault> faults);

  Story& story_;
  Dice& dice_;
  Fleet& fleet_;
  Ledger& ledger_;
  std::vector<Kind> kinds_;
  std::uint64_t odds_;
  std::multimap<Duration, std::function<void()>> undos_;
  std::uint64_t copy_failure_odds_ = 0;
  bool has_lied_ = false;
  bool has_left_damage_ = false;
};

}  // namespace kvactor::sim
