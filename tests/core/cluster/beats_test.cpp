#include "core/cluster/beats.hpp"

#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

using namespace std::chrono_literals;
using core::cluster::next_beat;

TEST_CASE("the nodes of a host beat at the same instants, whenever each has started") {
  const core::cluster::HostId host = GENERATE(1U, 123'456'789U, UINT64_MAX);
  const core::Time beat = next_beat(core::Time(1h), 500ms, host);
  for (const Duration late : {Duration(0ns), Duration(1ns), Duration(499ms)}) {
    CHECK(next_beat(beat + late, 500ms, host) == beat + 500ms);
  }
  CHECK(next_beat(beat + 10min + 1ms, 500ms, host) == beat + 10min + 500ms);
}

TEST_CASE("different hosts beat at different instants") {
  CHECK(next_beat(core::Time(1h), 500ms, 1) != next_beat(core::Time(1h), 500ms, 123'456'789));
}

TEST_CASE("the next beat lies ahead even if the interval rounds to nothing") {
  CHECK(next_beat(core::Time(1h), 0ns, 7) > core::Time(1h));
}

}  // namespace
}  // namespace kvactor::test
