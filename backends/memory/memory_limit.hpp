#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "backends/file/posix_file.hpp"
#include "kvactor/result.hpp"

namespace kvactor::backends {

/// The most memory that this process can have: the machine's, or its control groups' limit if that
/// is lower. `root` stands for "/".
std::uint64_t memory_limit_bytes(const std::filesystem::path& root = "/");

/// Reserves a pool's share of each limit on this process's memory. Other processes under the same
/// limit count the claim until it is destroyed or its process ends.
///
/// The memory in use does not show other pools, because a pool is faulted in long after it was
/// made. So each pool holds a read lock on the file that states the limit, over one byte for each
/// of its pages. The kernel lists those locks to every user and container that can read the file.
class MemoryClaim {
 public:
  /// Fails if this pool and the others would leave nothing under one of the limits.
  static Result<MemoryClaim> make(std::uint64_t size_bytes,
                                  const std::filesystem::path& root = "/");

 private:
  std::vector<Descriptor> locked_files_;
};

}  // namespace kvactor::backends
