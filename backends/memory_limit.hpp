#pragma once

#include <cstdint>
#include <filesystem>

namespace kvactor::backends {

/// The most memory that this process can have: the machine's, or its control groups' limit if that
/// is lower. `root` stands for "/".
std::uint64_t memory_limit_bytes(const std::filesystem::path& root = "/");

}  // namespace kvactor::backends
