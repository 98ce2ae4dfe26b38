#pragma once

#include <cstdio>

#include <unistd.h>

#include "tests/cuda/device.hpp"
#include "tests/cuda/stand_in/control.hpp"
#include "tests/support/world.hpp"

namespace kvactor::test {

/// A runtime in virtual time, on the stand-in.
struct Simulated {
  explicit Simulated(const CacheSpec& spec, std::uint64_t pool_bytes = 16_MiB)
      : world({.pool_bytes = pool_bytes}), cache(world.open(spec)) {}

  /// Has the pool pinned and both streams set up, and zeroes the counters.
  void warm_up() {
    const auto keys = chain(1000, 1);
    {
      const GpuBlocks block(keys, block_bytes_of(cache));
      REQUIRE(cache.save(keys, block).wait().ok());
      REQUIRE(cache.load(keys, block).wait().ok());
    }
    world.advance(1s);
    stand_in::counters() = {};
  }

  GpuCase gpu_case;
  World world;
  Cache cache;
};

inline const Options at_once{.after = After::nothing()};

/// One block, in segments of these sizes that are `gap_bytes` apart.
inline Buffers spread(const GpuMemory& memory, const std::vector<std::size_t>& sizes,
                      std::size_t gap_bytes = 16) {
  std::vector<Segment> segments;
  std::byte* next = memory.data();
  for (const std::size_t size_bytes : sizes) {
    segments.push_back({next, size_bytes, memory.device()});
    next += size_bytes + gap_bytes;
  }
  return Buffers().add_block(segments);
}

/// Takes over the standard error stream while it lives.
class Warnings {
 public:
  Warnings() { dup2(fileno(file_), STDERR_FILENO); }
  Warnings(const Warnings&) = delete;
  Warnings& operator=(const Warnings&) = delete;
  ~Warnings() {
    dup2(original_, STDERR_FILENO);
    close(original_);
    (void)std::fclose(file_);
  }

  [[nodiscard]] std::string text() const {
    std::string all(4096, '\0');
    all.resize(std::max<ssize_t>(pread(fileno(file_), all.data(), all.size(), 0), 0));
    return all;
  }
  [[nodiscard]] std::ptrdiff_t lines() const { return std::ranges::count(text(), '\n'); }

 private:
  std::FILE* file_ = std::tmpfile();
  int original_ = dup(STDERR_FILENO);
};

}  // namespace kvactor::test
