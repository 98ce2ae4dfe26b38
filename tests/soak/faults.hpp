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

  /// Starts and thaws the nodes that are due.
  void heal(Seconds now);
  void strike(Seconds now);

 private:
  Process& draw_victim();
  Seconds draw_up_to(Seconds most);
  void note(Seconds now, const char* fault, const Process& victim, bool led);

  const Settings& settings_;
  std::deque<Process>& processes_;
  Outcome& outcome_;
  Random random_;
  Seconds next_{};
  std::array<Seconds, node_count> returns_{};
  bool has_killed_leader_ = false;
};

}  // namespace kvactor::soak
