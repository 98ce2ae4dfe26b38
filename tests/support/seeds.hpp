#pragma once

#include <cstdlib>

#include <absl/strings/numbers.h>

#include "tests/support/catch.hpp"

namespace kvactor::test {

/// How many seeds a seeded test runs. `KVACTOR_FUZZ_SEEDS` asks for a longer run.
inline int seed_count(int by_default) {
  const char* const given = std::getenv("KVACTOR_FUZZ_SEEDS");  // NOLINT(concurrency-mt-unsafe)
  int count = by_default;
  REQUIRE((given == nullptr || absl::SimpleAtoi(given, &count)));
  return count;
}

}  // namespace kvactor::test
