#include "tests/support/catch.hpp"
#include "tests/support/sim_disk.hpp"
#include "tests/support/world.hpp"

namespace kvactor::test {
namespace {

using enum BlockEvent::Kind;
using Events = std::vector<BlockEvent>;

TEST_CASE("a subscription has each change in order, from when it began") {
  World world({.max_blocks = 1});
  const Cache cache = world.open(spec_of(64));
  REQUIRE(put(cache, chain(1, 1)).ok());
  const Subscription events = *cache.subscribe();
  REQUIRE(put(cache, chain(2, 1)).ok());
  REQUIRE(put(cache, chain(2, 1)).ok());
  REQUIRE(cache.remove(chain(2, 2)).wait().ok());
  REQUIRE(cache.reset().wait().ok());
  const Result<BlockEvents> taken = events.next();
  CHECK(taken->lost == 0);
  CHECK(taken->events ==
        Events{{evicted, 0, {1, 0}}, {stored, 0, {2, 0}}, {removed, 0, {2, 0}}, {cleared}});
  CHECK(events.next(5s)->events.empty());
  CHECK(world.elapsed() == 5s);
}

TEST_CASE("a part that the disk still has is not evicted") {
  SimDisk disk;
  World world({.max_blocks = 1, .disk = &disk});
  const Cache cache = world.open(spec_of({{"a", 64}, {"b", 64}}));
  const Subscription events = *cache.subscribe();
  for (const std::uint64_t number : {1, 2}) {
    REQUIRE((put(cache, chain(number, 1)).ok() && cache.flush().wait().ok()));
  }
  CHECK(events.next()->events ==
        Events{{stored, 0, {1, 0}}, {stored, 1, {1, 0}}, {stored, 0, {2, 0}}, {stored, 1, {2, 0}}});
}

TEST_CASE("a slow subscriber is told what it has lost, and slows nobody") {
  World world;
  const Cache cache = world.open(spec_of(64));
  const Subscription slow = *cache.subscribe({.capacity = 2});
  const Subscription roomy = *cache.subscribe();
  REQUIRE(put(cache, chain(1, 100)).ok());
  const Result<BlockEvents> taken = slow.next();
  CHECK(taken->lost == 98);
  CHECK(taken->events == Events{{stored, 0, {1, 98}}, {stored, 0, {1, 99}}});
  CHECK(slow.next()->lost == 0);
  CHECK(roomy.next()->events.size() == 100);
}

TEST_CASE("a reader is woken by close, and by a shutdown that leaves stuck work behind") {
  World world;
  const Cache cache = world.open(spec_of(64));
  const Subscription closed = *cache.subscribe();
  const Subscription open = *cache.subscribe();
  cache.match(chain(1, 1)).then([closed](const auto&) { closed.close(); });
  CHECK(closed.next(1h).code() == Code::cancelled);
  world.freeze("meta_lookup");
  const auto stuck = cache.match(chain(1, 1));
  world.runtime().shutdown();
  CHECK(open.next(1h).code() == Code::shut_down);
}

TEST_CASE("subscriptions are bounded, wake for an event, and end with the runtime") {
  World world;
  const Cache cache = world.open(spec_of(64));
  CHECK(cache.subscribe({.capacity = 0}).code() == Code::invalid_argument);
  std::vector<Subscription> all;
  while (all.size() < 64) all.push_back(*cache.subscribe({.capacity = 1}));
  CHECK(cache.subscribe().code() == Code::overloaded);
  all.resize(1);
  const Subscription events = *cache.subscribe();

  Blocks blocks(chain(1, 1), 64);
  const auto save = cache.save(chain(1, 1), blocks);
  CHECK(events.next(1h)->events.size() == 1);
  CHECK(world.elapsed() == 0s);
  world.runtime().shutdown();
  CHECK(all[0].next()->events.size() == 1);
  CHECK(events.next(1h).code() == Code::shut_down);
}

}  // namespace
}  // namespace kvactor::test
