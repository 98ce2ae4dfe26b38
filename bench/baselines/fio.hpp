#pragma once

#include <cstdint>
#include <filesystem>

#include "bench/harness/shapes.hpp"

namespace kvactor::bench {

/// One pass of `fio` over a file: random reads for a load, and for a save sequential writes over
/// what is there, with a sync at the end.
struct FioJob {
  std::filesystem::path folder;
  Direction direction = Direction::load;
  std::uint64_t total_bytes = 0;
  std::uint64_t request_bytes = 0;
  std::uint64_t depth = 0;
  /// Both are as the disk tier found them to be possible.
  bool uses_io_uring = true;
  bool uses_direct_io = true;
  /// Its buffers are then like the pool, and the kernel makes fewer, longer requests of them.
  bool uses_huge_pages = false;
};

bool has_fio(const std::filesystem::path& folder);

/// The seconds by fio's own clock, which leaves out its start. Throws if it fails.
double run_fio(const FioJob& job);

}  // namespace kvactor::bench
