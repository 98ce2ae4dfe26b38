#include "core/cluster/known_pools.hpp"
#include "core/cluster/owed_removals.hpp"
#include "core/cluster/recent_matches.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

using core::cluster::ChosenHolders;
using core::cluster::RecentMatches;
using Choices = std::vector<std::uint32_t>;

std::vector<core::Item> items_numbered(const std::vector<std::uint64_t>& numbers) {
  std::vector<core::Item> items;
  items.reserve(numbers.size());
  for (const std::uint64_t number : numbers) {
    items.push_back({{0, number}, 0, static_cast<std::uint32_t>(items.size())});
  }
  return items;
}

TEST_CASE("the leader's choices of holders are valid whatever its runs say") {
  const ChosenHolders holders{{{.id = 7}}, {{1, 1}, {1, 2}, {UINT32_MAX, 1}}};
  CHECK(holders.choices(4) == Choices{1, 0, 1, 1});
  CHECK(ChosenHolders{}.choices(2) == Choices{0, 0});
}

TEST_CASE("a load gets the holders that a match has named for its items") {
  RecentMatches recent;
  recent.add(items_numbered({1, 2, 3, 4}), {{{.id = 7}, {.id = 8}}, {{2, 1}, {1, 2}}});
  CHECK(recent.holders_of(items_numbered({1, 3})).value_or(ChosenHolders()).choices(2) ==
        Choices{1, 2});
  CHECK(!recent.holders_of(items_numbered({3, 4})));
  CHECK(!recent.holders_of(items_numbered({5})));
  recent.forget(8);
  CHECK(!recent.holders_of(items_numbered({1})));
}

TEST_CASE("only the last matches are remembered") {
  RecentMatches recent;
  for (std::uint64_t number = 0; number <= RecentMatches::max_matches; ++number) {
    recent.add(items_numbered({number}), {{{.id = 7}}, {{1, 1}}});
  }
  CHECK(!recent.holders_of(items_numbered({0})));
  CHECK(recent.holders_of(items_numbered({1})));
  recent.add(std::vector<core::Item>(RecentMatches::max_items), {});
  CHECK(!recent.holders_of(items_numbered({RecentMatches::max_matches})));
}

TEST_CASE("a pool that a roster leaves out is known for a while longer") {
  const auto at = [](int seconds) { return core::Time() + std::chrono::seconds(seconds); };
  core::cluster::KnownPools pools;
  const std::vector<core::cluster::Profile> both{{.id = 7}, {.id = 8}};
  pools.update(both, at(0), at(2));
  pools.update(std::span(both).first(1), at(10), at(12));
  pools.update(std::span(both).first(1), at(11), at(13));
  CHECK(pools.all(at(11)).size() == 2);
  CHECK(!pools.find(8, at(12)));
  CHECK(pools.find(7, at(99)));
}

TEST_CASE("a removal covers its items until the leader has answered, and a reset covers all") {
  core::cluster::OwedRemovals owed;
  const auto asked = items_numbered({1, 2, 3});
  const auto first = owed.sent(items_numbered({1}));
  owed.add(items_numbered({3}));
  CHECK(owed.covers(asked) == std::vector{true, false, true});
  owed.answered(first);
  CHECK(owed.covers(asked) == std::vector{false, false, true});
  owed.sent({});
  CHECK(owed.covers(asked) == std::vector{true, true, true});
}

}  // namespace
}  // namespace kvactor::test
