#pragma once

#include "tests/cuda/disk_folder.hpp"
#include "tests/cuda/simulated.hpp"
#include "tests/cuda/stand_in/cufile.hpp"

namespace kvactor::test {

/// A runtime with GDS in virtual time, started on real files that hold `keys`.
struct SimulatedGds {
  struct Setup {
    CacheSpec spec = spec_of(64_KiB, 2);
    std::size_t blocks = 8;
    Backends backends = Backends::none().add("GDS", {{"buffer_size", "256KiB"}});
    std::uint64_t disk_bytes = 64_MiB;
    std::uint64_t seed = 1;
    std::uint64_t queued_operations = 2000;
    std::uint64_t pool_bytes = 16_MiB;
  };

  SimulatedGds() : SimulatedGds(Setup()) {}
  explicit SimulatedGds(const Setup& setup)
      : keys(chain(1, setup.blocks)),
        folder(setup.spec, keys, setup.disk_bytes),
        world({.pool_bytes = setup.pool_bytes,
               .queued_operations = setup.queued_operations,
               .seed = setup.seed,
               .disk_bytes = setup.disk_bytes,
               .folder = folder.config(setup.backends).disk.path,
               .backends = setup.backends}),
        cache(world.open(setup.spec)),
        target(keys.size(), block_bytes_of(cache)) {}
  SimulatedGds(const SimulatedGds&) = delete;
  SimulatedGds& operator=(const SimulatedGds&) = delete;

  [[nodiscard]] Load load(Duration timeout = 2s) const {
    return cache.load(keys, target, {.timeout = timeout, .after = After::nothing()});
  }
  /// Whether every block loads, with its own bytes.
  [[nodiscard]] bool serves_all() const {
    target.clear();
    return load().wait().ok() && target.holds(keys);
  }

  Statistics statistics() { return world.runtime().statistics(); }
  std::size_t blocks_through_cufile() {
    return statistics().disk.gds_read_bytes / block_bytes_of(cache);
  }
  /// Staging that is taken holds a keep-alive, so that shows here too.
  std::string leaks() {
    world.advance(10ms);
    const std::string found = world.leaks();
    return stand_in::cufile_handles() == 0 ? found : found + "cuFile handles";
  }

  GpuCase gpu_case;
  std::vector<Key> keys;
  DiskFolder folder;
  World world;
  Cache cache;
  GpuBlocks target;
};

}  // namespace kvactor::test
