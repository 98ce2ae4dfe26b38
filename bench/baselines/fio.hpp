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
  /// These two repeat what the disk tier chose on this machine.
  bool uses_io_uring = true;
  bool uses_direct_io = true;
  /// With huge pages, fio's buffers are like the pool, and the kernel makes fewer, longer requests.
  bool uses_huge_pages = false;
};

/// Returns the seconds that fio reports, which leave out its start-up. Throws if it fails.
double run_fio(const FioJob& job);

}  // namespace kvactor::bench
