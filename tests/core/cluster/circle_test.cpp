#include "core/cluster/circle.hpp"

#include <algorithm>
#include <vector>

#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

TEST_CASE("Every node is in one circle, on which its members agree") {
  using core::cluster::circle_of;
  using core::cluster::max_circle;
  std::vector<core::cluster::Profile> pools;
  for (core::cluster::NodeId id = 1; id <= 40; ++id) {
    pools.push_back({id, id % 5, 1, false});
    for (const core::cluster::Profile& node : pools) {
      const auto circle = circle_of(node.id, pools);
      REQUIRE(std::ranges::count(circle, node.id) == 1);
      REQUIRE(circle.size() <= max_circle);
      REQUIRE(circle.size() >= std::min(pools.size(), max_circle / 2));
      REQUIRE(circle_of(circle.front(), pools) == circle);
    }
  }
  // Each host now has eight nodes.
  for (const core::cluster::NodeId node : circle_of(1, pools)) CHECK(node % 5 == 1);
  CHECK(circle_of(41, pools).empty());
}

TEST_CASE("A request goes to the nodes on which a match has found its blocks") {
  core::cluster::ChainHolders holders;
  holders.add(7, {{1, 0}, 0, 0});
  holders.add(8, {{1, 2}, 1, 2});
  holders.add(9, {{2, 1}, 0, 1});
  holders.add(6, {{1, 5}, 0, 5});
  const std::vector<core::Item> chain{{{1, 0}, 0, 0}, {{1, 1}, 0, 1}, {{1, 2}, 0, 2}};
  std::vector<core::cluster::NodeId> nodes{7, 3};
  holders.add_holders_of(chain, nodes);
  CHECK(nodes == std::vector<core::cluster::NodeId>{7, 3, 8});
}

}  // namespace
}  // namespace kvactor::test
