#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <string>

#include "core/observe/counters.hpp"
#include "kvactor/kvactor.hpp"
#include "tests/soak/site.hpp"
#include "tests/soak/trap.hpp"

namespace kvactor::soak {

/// What the threads of one node's process share.
struct Engine {
  const Settings& settings;
  const Site& site;
  std::size_t index;
  Board& board = site.board();
  NodeBoard& own = board.nodes.at(index);
  Plant plant = index == 0 ? settings.plant : Plant::none;
  std::shared_ptr<Trap> trap = std::make_shared<Trap>(own);
  Runtime runtime{};
  const core::Counters* counters = nullptr;
  std::array<Cache, models.size()> caches{};
  std::atomic<bool> is_stopping = false;
};

/// Leaves the text for the supervisor, and ends this node's process.
[[noreturn]] void violate(const std::string& what);

/// The life of a node's process.
[[noreturn]] void run_node(const Settings& settings, const Site& site, std::size_t index,
                           std::uint64_t seed);

}  // namespace kvactor::soak
