#include "core/cluster/adopters.hpp"

#include <chrono>
#include <vector>

#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

using namespace std::chrono_literals;

TEST_CASE("Keepers are asked to adopt before engines, and neighbours before other hosts") {
  const std::vector<core::cluster::Profile> pools{
      {1, 10, 1, false}, {2, 20, 1, false}, {3, 10, 1, false}, {4, 20, 1, true}, {5, 10, 1, true}};
  core::cluster::Adopters adopters(pools.front());
  const core::Time now;
  for (const core::cluster::NodeId next : {5U, 4U, 3U, 2U}) {
    CHECK(adopters.choose(pools, now) == next);
    adopters.refused(next, now);
  }
  CHECK(adopters.choose(pools, now) == 0);
}

TEST_CASE("A node that keeps refusing to adopt is asked less and less often") {
  const std::vector<core::cluster::Profile> pools{{1, 10, 1, false}, {2, 10, 1, true}};
  core::cluster::Adopters adopters(pools.front());
  core::Time now;
  int offers = 0;
  for (; now < core::Time(5min); now += 10ms) {
    if (adopters.choose(pools, now) == 0) continue;
    ++offers;
    adopters.refused(2, now);
  }
  CHECK(offers > 10);
  CHECK(offers < 20);

  adopters.accepted(2);
  adopters.refused(2, now);
  CHECK(adopters.choose(pools, now + 100ms) == 2);
}

}  // namespace
}  // namespace kvactor::test
