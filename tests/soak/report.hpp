#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tests/soak/board.hpp"
#include "tests/soak/footprint.hpp"

namespace kvactor::soak {

/// What the supervisor has seen. The nodes' counts are on the board.
struct Outcome {
  struct Survivor {
    std::string name;
    Seconds age;
    Trends trends;
  };

  Seconds length{};
  std::map<std::string, std::uint64_t> faults;
  /// The freezes that have hit a copy, by its kind: how many were short, how many long, and how
  /// many of either ended in a kill.
  std::map<std::string, std::map<std::string, std::uint64_t>> copy_freezes;
  /// From the return of the last node until each had hits from all.
  std::optional<Seconds> recovery;
  /// From then until every pool had all its slots back.
  std::optional<Seconds> draining;
  std::vector<Survivor> survivors;
  std::string violation;
  /// The signal that cut the run short.
  int interruption = 0;
};

void print_report(const Settings& settings, const Board& board, const Outcome& outcome);

}  // namespace kvactor::soak
