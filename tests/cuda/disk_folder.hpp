#pragma once

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>

#include "app/process/scratch_folder.hpp"
#include "tests/cuda/device.hpp"

namespace kvactor::test {

/// A temporary folder in which a runtime has left some blocks.
class DiskFolder {
 public:
  DiskFolder(const CacheSpec& spec, std::span<const Key> keys, std::uint64_t size_bytes = 1_GiB)
      : size_bytes_(size_bytes) {
    Result<Runtime> runtime = Runtime::start(config(Backends::defaults()));
    REQUIRE(runtime.ok());
    const Cache cache = *runtime->open(spec);
    REQUIRE(put(cache, keys).ok());
    REQUIRE(cache.flush().wait().ok());
  }

  /// With timeouts that no slow machine reaches.
  [[nodiscard]] Config config(Backends backends) const {
    constexpr std::chrono::minutes long_enough(2);
    return {.memory = {.size = 64_MiB},
            .disk = {.path = folder_.path(), .size = size_bytes_},
            .timeouts = {long_enough, long_enough, long_enough, long_enough},
            .backends = std::move(backends)};
  }

  /// Inverts a byte of the block that `put` saved under this key, `offset` into its first part.
  void damage(const Key& key, std::size_t offset) const {
    std::string start(64, '\0');
    fill(std::as_writable_bytes(std::span(start)), key);
    for (const auto& entry : std::filesystem::directory_iterator(folder_.path())) {
      std::fstream file(entry.path(), std::ios::in | std::ios::out | std::ios::binary);
      std::string bytes(entry.file_size(), '\0');
      file.read(bytes.data(), std::ssize(bytes));
      const std::size_t found = bytes.find(start);
      if (found == std::string::npos) continue;
      file.seekp(static_cast<std::streamoff>(found + offset));
      file.put(static_cast<char>(~bytes[found + offset]));
      return;
    }
    FAIL("the block is in no file");
  }

 private:
  app::ScratchFolder folder_{std::filesystem::temp_directory_path()};
  std::uint64_t size_bytes_;
};

}  // namespace kvactor::test
