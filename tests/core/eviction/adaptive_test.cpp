#include "core/eviction/adaptive/adaptive.hpp"

#include <memory>
#include <random>
#include <set>

#include "core/eviction/adaptive/victims.hpp"
#include "core/eviction/lru.hpp"
#include "core/model/limits.hpp"
#include "tests/core/eviction/policy_driver.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::core::adaptive {
namespace {

using test::PolicyDriver;
using Chain = PolicyDriver::Chain;

constexpr HistoryLimits small_history{.least_ghosts = 256, .most_ghosts = 1024};

/// Traffic on which `lru` hits nothing, and the newest blocks are the ones to evict. Returns the
/// hits of the last round.
std::size_t serve_loop(PolicyDriver& pool, int rounds = 30) {
  std::size_t hits = 0;
  for (int round = 0; round < rounds; ++round) {
    hits = 0;
    for (std::uint64_t number = 0; number < 100; ++number) {
      hits += pool.serve(PolicyDriver::chain(number, 4));
    }
  }
  return hits;
}

/// How many of the first `count` victims are in the chain.
std::size_t among_first(const PolicyDriver& pool, const Chain& chain, std::size_t count) {
  const std::vector<EntryId> own = pool.find(chain);
  std::vector<EntryId> victims = pool.victims();
  victims.resize(count);
  return std::erase_if(victims, [&](EntryId id) { return std::ranges::count(own, id) != 0; });
}

/// Every kind of call in a random order, over a loop that gives the policy reason to leave the
/// order of `lru`. Returns what it was offered.
std::vector<EntryId> run_random_calls(std::uint64_t seed, HistoryLimits limits) {
  std::mt19937_64 random(seed);
  const auto policy = std::make_unique<Adaptive>(limits);
  PolicyDriver pool(*policy, 600);
  std::vector<EntryId> all_offered;
  for (std::uint64_t step = 0; step < 4000; ++step) {
    const std::uint64_t number = random() % 4 == 0 ? random() % 400 : step % 70;
    const auto blocks = static_cast<std::uint32_t>(1 + random() % (number % 31 == 0 ? 200 : 9));
    Chain chain = PolicyDriver::chain(number, blocks, 1 + number % 3, number % 2);
    // These hints are good enough to be trusted, since the loop's chains return soonest.
    if (seed >= 4 && step % 5 != 0) chain.reuse = number < 70;
    const std::uint64_t dice = random() % 100;
    if (dice < 3) chain.items.push_back(chain.items.front());
    if (dice < 75) {
      pool.serve(chain);
    } else if (dice < 80) {
      pool.store(chain);
    } else if (dice < 85) {
      pool.match(chain);
    } else if (dice < 90) {
      pool.record_request(chain, random() % (blocks + 1));
    } else if (dice < 93) {
      if (const auto id = static_cast<EntryId>(random() % 600); pool.has(id)) pool.erase(id);
    } else {
      // A caller that passes over most entries, as if they were pinned.
      const std::size_t before = pool.size();
      std::set<EntryId> offered;
      bool is_valid = true;
      policy->offer_victims([&](EntryId id) {
        is_valid = pool.has(id) && offered.insert(id).second;
        all_offered.push_back(id);
        if (is_valid && random() % 16 == 0) pool.erase(id);
        return is_valid;
      });
      REQUIRE(is_valid);
      REQUIRE(offered.size() == before);
    }
  }
  return all_offered;
}

TEST_CASE("adaptive offers each entry once, and in the same order every time, whatever the calls") {
  const std::uint64_t seed = GENERATE(range(0, 6));
  const HistoryLimits limits = seed % 2 == 0 ? HistoryLimits() : small_history;
  CAPTURE(seed);
  CHECK((run_random_calls(seed, limits) == run_random_calls(seed, limits)));
}

TEST_CASE("adaptive is lru for blocks that it never hears of") {
  const auto adaptive = std::make_unique<Adaptive>();
  Lru lru;
  PolicyDriver pool(*adaptive, 50);
  PolicyDriver reference(lru, 50);
  std::mt19937_64 random(1);
  for (int step = 0; step < 500; ++step) {
    const Chain chain = PolicyDriver::chain(random() % 30, 1 + random() % 6);
    for (PolicyDriver* each : {&pool, &reference}) {
      each->store(chain);
      each->match(chain);
    }
    REQUIRE(pool.victims() == reference.victims());
  }
}

TEST_CASE("a block just matched goes after every cold one, even where the newest are worth least") {
  const auto policy = std::make_unique<Adaptive>();
  PolicyDriver pool(*policy, 240);
  REQUIRE(serve_loop(pool) > 120);
  const Chain chain = PolicyDriver::chain(1000, 4);
  pool.serve(chain);
  // Unmatched, it is among the first to go.
  REQUIRE(among_first(pool, chain, 120) == 4);

  REQUIRE(pool.match(chain) == 4);
  CHECK(among_first(pool, chain, 236) == 0);

  SECTION("while other requests pass it") {
    for (std::uint64_t number = 0; number < 2 * grace_requests; ++number) {
      pool.serve(PolicyDriver::chain(number, 4));
    }
    CHECK(pool.match(chain) == 4);
  }
  SECTION("and after its request has ended, since another may have matched it too") {
    pool.record_request(chain, 4);
    CHECK(among_first(pool, chain, 236) == 0);
    for (std::uint64_t number = 1; number < grace_requests; ++number) {
      pool.serve(PolicyDriver::chain(2000 + number, 4));
    }
    CHECK(pool.match(chain) == 4);
  }
}

TEST_CASE("blocks that are matched and never saved do not fill the pool") {
  const auto policy = std::make_unique<Adaptive>();
  PolicyDriver pool(*policy, 240);
  serve_loop(pool);
  const Chain chain = PolicyDriver::chain(1000, 100);
  pool.store(chain);
  REQUIRE(pool.match(chain) == 100);
  serve_loop(pool, 2);
  CHECK(std::ranges::count(pool.find(chain), no_entry) == 100);
}

TEST_CASE("adaptive evicts a chain from its tail, whichever chain it picks") {
  const auto policy = std::make_unique<Adaptive>();
  PolicyDriver pool(*policy, 241);
  serve_loop(pool);
  for (std::uint64_t number = 0; number < 100; ++number) {
    const Chain chain = PolicyDriver::chain(number, 4);
    const auto present =
        static_cast<std::size_t>(4 - std::ranges::count(pool.find(chain), no_entry));
    CHECK(pool.match(chain) == present);
  }
}

TEST_CASE("the history stays within its limit, and has room for what the pool holds") {
  const auto policy = std::make_unique<Adaptive>(small_history);
  const std::size_t capacity = GENERATE(20, 20'000);
  PolicyDriver pool(*policy, capacity);
  std::size_t most_ghosts = 0;
  for (std::uint64_t number = 0; number < 5000; ++number) {
    pool.serve(PolicyDriver::chain(number, 10));
    most_ghosts = std::max(most_ghosts, policy->ghosts());
  }
  CHECK(most_ghosts == (capacity == 20 ? small_history.least_ghosts : small_history.most_ghosts));
}

TEST_CASE("a pool far larger than the history still learns") {
  const auto policy =
      std::make_unique<Adaptive>(HistoryLimits{.least_ghosts = 64, .most_ghosts = 200});
  PolicyDriver pool(*policy, 240);
  CHECK(serve_loop(pool) > 60);
}

TEST_CASE("the longest chain costs the history a few hundred marks") {
  const auto policy = std::make_unique<Adaptive>();
  PolicyDriver pool(*policy, chain_items);
  pool.serve(PolicyDriver::chain(1, chain_items));
  CHECK(policy->ghosts() == 384);
}

TEST_CASE("the life table finds a block in the bin that it has moved it to") {
  const Clock since = GENERATE(0, 1, 7, 100, 255);
  const auto table = std::make_unique<LifeTable>();
  while (table->now() < since) table->tick();
  table->wait(0, 2);
  while (table->now() < 3000) {
    // Half of those that wait, and none that has passed.
    REQUIRE(table->observed(age_bin(table->now(), since), 0) == 1);
    table->tick();
  }
}

TEST_CASE("the guard's debt is no larger than the pool") {
  Guard guard;
  guard.score(1'000'000, false, true);
  guard.settle(0, 0, 100);
  CHECK(guard.bets() == -100);
}

TEST_CASE("the guard stops the bets once they have lost more than the stake") {
  Guard guard;
  CHECK(guard.bets() == 0);
  for (int request = 0; request < 1000; ++request) guard.settle(100, 10, 5000);
  CHECK(guard.bets() > 200);
  guard.score(201, false, true);
  CHECK(guard.bets() <= 0);
  guard.score(50, true, false);
  CHECK(guard.bets() > 0);
}

}  // namespace
}  // namespace kvactor::core::adaptive
