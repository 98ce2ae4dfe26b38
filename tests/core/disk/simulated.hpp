#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tests/support/catch.hpp"
#include "tests/support/sim_disk.hpp"
#include "tests/support/world.hpp"

// What the tests on the simulated disk share.

namespace kvactor::test {

using Action = SimDisk::Action;
using Fault = SimDisk::Fault;

inline constexpr std::uint64_t block_bytes = 16_KiB;
/// Room for 16 of those blocks.
inline constexpr std::uint64_t small_pool_bytes = 260_KiB;

/// One life of a process on the disk, with one cache open.
struct Life {
  explicit Life(SimDisk& disk, WorldOptions options = {.pool_bytes = 4_MiB},
                const CacheSpec& spec = spec_of(block_bytes))
      : world([&] {
          options.disk = &disk;
          return std::move(options);
        }()),
        cache(world.open(spec)) {}
  Life(WorldOptions options, const CacheSpec& spec)
      : world(std::move(options)), cache(world.open(spec)) {}

  Statistics::Disk disk() { return world.runtime().statistics().disk; }
  Statistics::Hits hits() { return world.runtime().statistics().hits; }
  bool flush() const { return cache.flush().wait().ok(); }

  World world;
  Cache cache;
};

/// Saves chains of four, each of which the disk has time to take.
inline void put_chains(Life& life, std::uint64_t first, std::uint64_t end) {
  for (std::uint64_t number = first; number < end; ++number) {
    REQUIRE(put(life.cache, chain(number, 4)).ok());
    life.world.run_until_idle();
  }
}

/// Leaves the blocks on the disk, and no process running.
inline void put_on_disk(SimDisk& disk, std::span<const Key> keys,
                        const CacheSpec& spec = spec_of(block_bytes), std::uint64_t version = 0) {
  Life life(disk, {}, spec);
  REQUIRE(put(life.cache, keys, {}, version).ok());
  REQUIRE(life.flush());
  disk.lose_power();
}

/// Loads the blocks, and checks the bytes of each that is reported as loaded.
inline Codes checked_load(const Cache& cache, std::span<const Key> keys,
                          std::uint64_t version = 0) {
  Blocks blocks(keys.size(), block_bytes_of(cache));
  Codes codes = cache.load(keys, blocks).wait()->codes;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (codes[i] == Code::ok) REQUIRE(blocks.holds(i, keys[i], version));
  }
  return codes;
}

inline std::size_t loadable(const Cache& cache, std::span<const Key> keys,
                            std::uint64_t version = 0) {
  return std::ranges::count(checked_load(cache, keys, version), Code::ok);
}

inline std::size_t matching(const Cache& cache, std::span<const Key> keys) {
  return cache.match(keys, Query::batch()).wait()->count(Code::ok);
}

/// Gives the fault to every call of this action on files with this suffix.
inline void break_all(SimDisk& disk, Action action, const std::string& suffix,
                      Fault fault = Fault::error) {
  disk.faults = [=](const SimDisk::Call& call) {
    return call.is(action, suffix) ? fault : Fault::none;
  };
}

}  // namespace kvactor::test
