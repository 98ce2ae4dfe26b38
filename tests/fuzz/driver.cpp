// libFuzzer's entry points.

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <span>

#include "tests/fuzz/fuzz.hpp"

namespace kvactor::fuzz {

void violated(const char* property, std::string_view detail, const char* file, int line) {
  (void)std::fprintf(stderr, "%s:%d: violated: %s\n%s\n", file, line, property,
                     std::string(detail).c_str());
  std::abort();
}

bool accepted(const Status& status) {
  FUZZ_CHECK(status.ok() || !status.message().empty());
  return status.ok();
}

}  // namespace kvactor::fuzz

// NOLINTBEGIN(readability-identifier-naming)

/// `--seeds=FOLDER` writes the seeds there first. libFuzzer ignores options with two dashes.
extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  constexpr std::string_view option = "--seeds=";
  for (const std::string_view argument : std::span(*arguments, *count)) {
    if (!argument.starts_with(option)) continue;
    int number = 0;
    for (const std::string& seed : kvactor::fuzz::seeds()) {
      const std::string path =
          std::string(argument.substr(option.size())) + "/seed-" + std::to_string(++number);
      FUZZ_CHECK_WITH(std::ofstream(path, std::ios::binary) << seed << std::flush, path);
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size_bytes) {
  kvactor::fuzz::run({reinterpret_cast<const char*>(data), size_bytes});
  return 0;
}

// NOLINTEND(readability-identifier-naming)
