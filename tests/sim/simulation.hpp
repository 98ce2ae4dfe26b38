#pragma once

#include <cstdint>

#include "tests/sim/faults.hpp"
#include "tests/sim/workload.hpp"

namespace kvactor::sim {

/// One seed's run: a storm of calls and faults, and then the recovery from it.
class Simulation {
 public:
  Simulation(Story& story, std::uint64_t seed);

  /// Returns the digest of its history, unless a promise is broken.
  std::uint64_t run();

 private:
  void hook_up(Machine& machine);
  void storm();
  void stop_inside_copy(Machine& machine);
  void move(std::uint64_t moves);
  /// Lets time pass, and checks each deadline as it comes.
  void pass(Duration time);

  /// In fence_drill.cpp. The fleet must be whole, and is so afterwards.
  void drill_fence(std::uint64_t number);

  // These are in recovery.cpp.
  void recover();
  void check_quiet();
  void check_blocks_load();
  void check_hits_resume();
  void check_matches(Machine& machine, const std::vector<PartState>& directory);
  void check_directory();
  void check_flushed_blocks_survive();
  [[nodiscard]] std::vector<PartState> states_on(Machine& machine);

  Story& story_;
  Dice dice_;
  Ledger ledger_{story_};
  Fleet fleet_{story_, dice_};
  Calls calls_{story_, fleet_, ledger_};
  Workload workload_{story_, dice_, fleet_, calls_};
  Faults faults_{story_, dice_, fleet_, ledger_};

  std::uint64_t stop_odds_;
  /// No call that waits is on the stack, so a copy may stop halfway.
  bool may_stop_copies_ = false;
  std::uint64_t moves_ = 0;
  std::uint64_t moves_at_this_time_ = 0;
  Duration last_move_{};
};

}  // namespace kvactor::sim
