#pragma once

#include <array>
#include <deque>
#include <string>

#include "tests/soak/process.hpp"
#include "tests/soak/report.hpp"

namespace kvactor::soak {

/// Decides which node is killed, stopped or frozen, and when it is back. Faults overlap.
class Faults {
 public:
  Faults(const Settings& settings, std::deque<Process>& processes, Outcome& outcome);

  /// Starts, thaws or kills the nodes that are due.
  void heal(Seconds now);
  void strike(Seconds now);

  /// Has a node without a pool lay a trap for one kind of copy after another, and freezes it once
  /// that holds the copy. Throws `Violation` if no copy comes within the patience.
  void strike_in_copy(Seconds now);
  /// Whether some kind of copy is still to be frozen, in a run that is long enough for a fault.
  [[nodiscard]] bool owes_copy_freeze() const;
  void withdraw_traps();

 private:
  void freeze_in_copy(Seconds now, std::size_t index);
  Process& draw_victim();
  Seconds draw_up_to(Seconds most);
  void note(Seconds now, const char* fault, const Process& victim, bool led);

  const Settings& settings_;
  std::deque<Process>& processes_;
  Outcome& outcome_;
  Random random_;
  Seconds next_{};
  std::array<Seconds, node_count> returns_{};
  /// The frozen nodes that are killed in place of their thaw.
  std::array<bool, node_count> die_frozen_{};
  bool has_killed_leader_ = false;
  Seconds next_trap_{};
  std::size_t copy_freezes_ = 0;
};

}  // namespace kvactor::soak
