#pragma once

#include <chrono>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <string>

#include "app/process/scratch_folder.hpp"
#include "tests/support/blocks.hpp"
#include "tests/support/catch.hpp"

// What the tests on real files and threads share.

namespace kvactor::test {

namespace fs = std::filesystem;

/// A disk tier's folder, which does not exist at first.
struct RealDisk {
  explicit RealDisk(const fs::path& parent = fs::temp_directory_path()) : scratch(parent) {}

  /// No deadline passes, however slow the machine is.
  [[nodiscard]] Config config(std::uint64_t size_bytes = 64_MiB) const {
    constexpr std::chrono::hours timeout(1);
    return {.memory = {.size = 16_MiB},
            .disk = {.path = folder, .size = size_bytes},
            .timeouts = {timeout, timeout, timeout, timeout}};
  }

  [[nodiscard]] Runtime start(std::uint64_t size_bytes = 64_MiB) const {
    Result<Runtime> runtime = Runtime::start(config(size_bytes));
    INFO(runtime.message());
    REQUIRE(runtime.ok());
    return *std::move(runtime);
  }

  /// Each plain file's bytes, by name.
  [[nodiscard]] std::map<std::string, std::string> contents() const {
    std::map<std::string, std::string> all;
    for (const auto& entry : fs::directory_iterator(folder)) {
      if (!entry.is_regular_file()) continue;
      std::string& bytes = all[entry.path().filename()];
      bytes.resize(entry.file_size());
      std::ifstream(entry.path(), std::ios::binary).read(bytes.data(), std::ssize(bytes));
    }
    return all;
  }

  app::ScratchFolder scratch;
  fs::path folder = scratch.path() / "some" / "kv cache";
};

}  // namespace kvactor::test
