// A disk from another tier, which is a stranger, costs this tier none of its blocks.

#include "tests/core/disk/several.hpp"

namespace kvactor::test {
namespace {

const auto own_keys = chain(1, 60);

/// The process ends after it has put these on its disks.
void leave_on_disks(Life life, std::span<const Key> keys) {
  put_below(life, keys);
}

void leave_after_reset(Life life, std::span<const Key> keys) {
  REQUIRE(life.cache.reset().wait().ok());
  put_below(life, keys);
}

TEST_CASE("a stranger's later epoch does not cost the tier its blocks") {
  Shelf shelf(4);
  const bool has_label = GENERATE(false, true);
  const bool is_tier_one_disk = GENERATE(false, true);
  leave_after_reset(has_label ? shelf.start({2, 3}) : shelf.start({2}), chain(2, 10));
  leave_on_disks(is_tier_one_disk ? shelf.start({0}) : shelf.start({0, 1}), own_keys);
  for (int start = 0; start < 2; ++start) {
    Life life = shelf.start({2, 0, 1});
    CHECK(serves(life.cache, own_keys));
    CHECK(matching(life.cache, chain(2, 10)) == 0);
  }
}

TEST_CASE("every disk of another tier is a stranger, whenever it is first listed") {
  Shelf shelf(5);
  const CacheSpec other = spec_of(8_KiB);
  leave_after_reset(shelf.start({3, 4}), chain(2, 30));
  leave_on_disks(shelf.start({3, 4}, {.pool_bytes = small_pool_bytes}, other), own_keys);
  leave_on_disks(shelf.start({0, 1, 2}), own_keys);
  const bool come_together = GENERATE(true, false);
  if (!come_together) CHECK(serves(shelf.start({3, 0, 1, 2}).cache, own_keys));
  for (int start = 0; start < 2; ++start) {
    Life life = shelf.start({4, 3, 0, 1, 2});
    CHECK(serves(life.cache, own_keys));
    CHECK(matching(life.cache, chain(2, 30)) == 0);
    CHECK(serves(life.world.open(other), own_keys));
  }
}

TEST_CASE("a disk that has joined another tier late is a stranger too") {
  Shelf shelf(6);
  REQUIRE(shelf.start({3, 4}).cache.reset().wait().ok());
  leave_on_disks(shelf.start({4, 5}), chain(2, 30));
  leave_on_disks(shelf.start({0, 1, 2}), own_keys);
  if (GENERATE(false, true)) CHECK(serves(shelf.start({3, 0, 1, 2}).cache, own_keys));
  Life life = shelf.start({3, 5, 0, 1, 2});
  CHECK(serves(life.cache, own_keys));
  CHECK(matching(life.cache, chain(2, 30)) == 0);
}

TEST_CASE("a stranger does not decide for a cache that only a disk which is away has") {
  Shelf shelf(4);
  leave_on_disks(shelf.start({0}), own_keys);
  REQUIRE(shelf.start({0, 1, 2}, {}, spec_of(8_KiB)).flush());
  leave_after_reset(shelf.start({3}), chain(2, 30));
  shelf[0].unplug();
  Life life = shelf.start();
  shelf[0].plug_in();
  life.world.advance(10s);
  CHECK(serves(life.cache, own_keys));
  CHECK(matching(life.cache, chain(2, 30)) == 0);
}

TEST_CASE("a disk keeps its blocks if a crash has left only its new partners with a label") {
  Shelf shelf(3);
  leave_on_disks(shelf.start({0}), own_keys);
  (void)shelf.start({0, 1, 2}, {}, spec_of(8_KiB));
  for (const std::size_t index : {0, 2}) {
    for (const std::string& name : shelf[index].names()) {
      if (name.starts_with("kvactor-label")) shelf[index].bytes(name).clear();
    }
  }
  CHECK(serves(shelf.start().cache, own_keys));
}

TEST_CASE("strangers keep a cache that every disk of the tier must drop") {
  Shelf shelf(6);
  REQUIRE(shelf.start({1, 2, 3, 4}).flush());
  leave_on_disks(shelf.start({0, 5}), chain(2, 30));
  {
    Life life = shelf.start({0, 1});
    REQUIRE(life.cache.reset().wait().code() == Code::incomplete);
    put_below(life, own_keys);
  }
  CHECK(serves(shelf.start({0, 1, 2, 3, 4}).cache, own_keys));
}

}  // namespace
}  // namespace kvactor::test
