#pragma once

#include <array>

#include "tests/soak/engine.hpp"

namespace kvactor::soak {

/// Uses the calls that watch a runtime, and copies their figures to the board.
class Observer {
 public:
  Observer(Engine& engine, std::uint64_t seed);

  void step();

 private:
  void copy_statistics();
  void take_events();
  void trace();

  Engine& engine_;
  Random random_;
  Statistics last_;
  std::array<Subscription, models.size()> subscriptions_;
  bool is_tracing_ = false;
};

}  // namespace kvactor::soak
