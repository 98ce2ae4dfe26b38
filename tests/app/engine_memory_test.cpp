#include "app/engine/engine_memory.hpp"

#include <algorithm>

#include "tests/support/catch.hpp"

namespace kvactor::app {
namespace {

TEST_CASE("the check of a page covers every byte") {
  const Key key{1, 2};
  EngineMemory memory(1, 61, 4);
  memory.fill(0, key);
  CHECK(memory.holds(0, key));
  CHECK_FALSE(memory.holds(0, Key{1, 3}));
  for (std::byte& byte : memory.bytes()) {
    byte = ~byte;
    CHECK_FALSE(memory.holds(0, key));
    byte = ~byte;
  }
}

TEST_CASE("a page with its segments swapped, or poisoned, is wrong") {
  const Key key{1, 2};
  EngineMemory memory(2, 64, 2);
  memory.fill(0, key);
  memory.fill(1, key);
  const auto front = memory.segment(0, 0);
  std::swap_ranges(front.begin(), front.end(), memory.segment(0, 1).begin());
  memory.poison(1);
  CHECK_FALSE(memory.holds(0, key));
  CHECK_FALSE(memory.holds(1, key));
}

}  // namespace
}  // namespace kvactor::app
