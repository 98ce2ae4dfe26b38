#pragma once

#include <deque>
#include <initializer_list>

#include <fmt/format.h>

#include "tests/core/disk/simulated.hpp"

// What the tests of several simulated disks share.

namespace kvactor::test {

/// A host's disks, at "/disk-0" and so on.
struct Shelf {
  explicit Shelf(std::size_t count) {
    while (disks.size() < count) {
      const std::size_t index = disks.size();
      disks.emplace_back(index + 1).path = fmt::format("/disk-{}", index);
    }
  }

  SimDisk& operator[](std::size_t index) { return disks.at(index); }

  /// Starts a process that lists these disks, or all of them.
  [[nodiscard]] Life start(std::initializer_list<std::size_t> listed = {},
                           WorldOptions options = {.pool_bytes = small_pool_bytes},
                           const CacheSpec& spec = spec_of(block_bytes)) {
    for (const std::size_t index : listed) options.disks.push_back(&disks.at(index));
    if (options.disks.empty()) {
      for (SimDisk& disk : disks) options.disks.push_back(&disk);
    }
    return Life(std::move(options), spec);
  }

  void lose_power() {
    for (SimDisk& disk : disks) disk.lose_power();
  }

  std::deque<SimDisk> disks;
};

/// Saves and flushes a chain, and then pushes it out of a small pool.
inline void put_below(Life& life, std::span<const Key> keys, std::uint64_t version = 0) {
  static std::uint64_t filler = 1'000'000;
  REQUIRE(put(life.cache, keys, {}, version).ok());
  REQUIRE(life.flush());
  const Cache other = life.world.open(spec_of(block_bytes, 2));
  for (int round = 0; round < 12; ++round) REQUIRE(put(other, chain(++filler, 8)).ok());
  REQUIRE(other.reset().wait().code() != Code::sdk_timeout);
}

inline bool has_warned(const SimDisk& disk, std::string_view text) {
  return std::ranges::any_of(disk.warnings, [text](const std::string& warning) {
    return warning.find(text) != std::string::npos;
  });
}

}  // namespace kvactor::test
