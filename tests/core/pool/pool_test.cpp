#include <list>
#include <random>

#include "tests/core/pool/checked_pool.hpp"

namespace kvactor::test {
namespace {

using core::Geometry;
using Lease = CheckedStore::Lease;
using Verdict = CheckedStore::Verdict;

std::vector<Key> numbered_chain(std::uint64_t number, std::size_t blocks) {
  std::vector<Key> keys(blocks);
  for (std::size_t block = 0; block < blocks; ++block) keys[block] = {number, block};
  return keys;
}

/// A path through a tree, so that chains share prefixes.
std::vector<Key> random_path(std::mt19937_64& random) {
  std::vector<Key> keys(1 + random() % 8);
  std::uint64_t path = 1;
  for (Key& key : keys) key = {0, path = path * 2 + random() % 2};
  return keys;
}

Lease take_any(std::vector<Lease>& leases, std::mt19937_64& random) {
  std::swap(leases[random() % leases.size()], leases.back());
  Lease lease = std::move(leases.back());
  leases.pop_back();
  return lease;
}

/// How many blocks of one page each fill this pool.
std::size_t pages_in(std::size_t pool_bytes) {
  return Geometry(pool_bytes).data_bytes() / 4_KiB;
}

TEST_CASE("a store never lends a wrong byte or loses a slot, whatever the order of calls") {
  const std::uint64_t seed = GENERATE(range(0, 4));
  const auto max_blocks =
      GENERATE(std::optional<std::uint64_t>(), std::optional(std::uint64_t{20}));
  CAPTURE(seed, max_blocks.has_value());
  std::mt19937_64 random(seed);
  CheckedStore store(1_MiB, {{200}, {4_KiB}, {1000, 7000, 1000}, {40'000, 64}}, max_blocks);
  std::vector<Lease> writes;
  std::vector<Lease> loads;

  for (int step = 0; step < 2500; ++step) {
    const auto cache = static_cast<core::CacheId>(random() % 4);
    const std::vector<Key> keys = random_path(random);
    const std::uint64_t dice = random() % 100;
    if (dice < 30 && !store.missing(cache, keys).empty()) {
      const core::OperationId claimant = store.fresh_id();
      store.store().protect(cache, store.items(cache, keys), claimant);
      Lease lease = store.begin_write(cache, store.missing(cache, keys), claimant, dice < 10);
      // With nobody to wait for, no verdict but this one would be right.
      if (writes.empty() && loads.empty()) REQUIRE(lease.verdict == Verdict::granted);
      if (lease.verdict == Verdict::granted) writes.push_back(std::move(lease));
    } else if (dice < 60 && !writes.empty()) {
      const Lease lease = take_any(writes, random);
      if (dice % 8 == 0) {
        store.abort(lease);
      } else {
        store.publish(lease, {dice % 8 == 1 ? Code::not_written : Code::ok});
      }
      if (max_blocks) REQUIRE(store.blocks() <= *max_blocks);
    } else if (dice < 78 && !loads.empty()) {
      store.unpin(take_any(loads, random));
    } else if (dice >= 78 && dice < 94) {
      loads.push_back(store.pin(cache, keys));
    } else if (dice >= 94 && dice < 97) {
      store.remove(cache, keys);
    } else if (dice == 97) {
      store.reset(cache);
    } else if (dice > 97) {
      store.store().sweep();
    }
  }
  CHECK(store.evictions() > 100);

  for (const Lease& lease : writes) store.publish(lease);
  for (core::CacheId cache = 0; cache < 4; ++cache) store.reset(cache);
  while (store.store().needs_sweep()) store.store().sweep();
  for (const Lease& lease : loads) store.unpin(lease);
  const core::Store::Usage usage = store.store().usage();
  CHECK(usage.entries == 0);
  CHECK(usage.leases == 0);
  CHECK(usage.free_slabs == usage.slabs);
}

TEST_CASE("eviction is exactly least recently used, each chain from its tail") {
  const bool capped = GENERATE(false, true);
  const std::size_t capacity = capped ? 20 : pages_in(128_KiB);
  CheckedStore store(128_KiB, {{4_KiB}}, capped ? std::optional(capacity) : std::nullopt);
  std::mt19937_64 random(7);
  std::list<Key> newest_first;

  for (int request = 0; request < 500; ++request) {
    CAPTURE(capped, request);
    const std::vector<Key> keys = random_path(random);
    REQUIRE(store.save(0, keys));
    for (const Key& key : keys) newest_first.remove(key);
    newest_first.insert(newest_first.begin(), keys.begin(), keys.end());
    newest_first.resize(std::min(capacity, newest_first.size()));

    REQUIRE(store.blocks() == newest_first.size());
    REQUIRE(std::ranges::all_of(newest_first, [&](const Key& key) { return store.has(0, key); }));
  }
}

TEST_CASE("a chain longer than the store keeps its head") {
  const bool capped = GENERATE(false, true);
  const std::size_t capacity = capped ? 10 : pages_in(128_KiB) / 2;
  CheckedStore store(128_KiB, {{4_KiB, 4_KiB}}, capped ? std::optional(capacity) : std::nullopt);
  REQUIRE(store.save(0, numbered_chain(1, 5)));

  CHECK_FALSE(store.save(0, numbered_chain(2, 40)));
  CHECK(store.serves(0, numbered_chain(2, capacity)));
}

TEST_CASE("a few hot small blocks in every slab neither starve large blocks nor get lost") {
  const Geometry geometry(1_MiB);
  const std::size_t per_slab = geometry.slab_bytes() / 1_KiB;
  CheckedStore store(1_MiB, {{1_KiB}, {geometry.slab_bytes()}});
  std::vector<Key> hot;
  for (std::uint64_t slab = 0; slab < geometry.slabs(); ++slab) {
    REQUIRE(store.save(0, numbered_chain(slab, per_slab)));
    hot.push_back({slab, 0});
  }
  REQUIRE(store.store().usage().free_slabs == 0);

  const std::size_t large_blocks = geometry.slabs() * 3 / 4;
  for (std::uint64_t round = 0; round < 3; ++round) {
    for (std::size_t blocks = 1; blocks <= large_blocks; ++blocks) {
      REQUIRE(store.serves(0, hot));
      REQUIRE(store.save(1, numbered_chain(round, blocks)));
    }
    CHECK(store.serves(1, numbered_chain(round, large_blocks)));
  }
}

TEST_CASE("a write waits for blocks that are being loaded, and does not evict them") {
  CheckedStore store(128_KiB, {{4_KiB}});
  const std::vector<Key> all = numbered_chain(1, pages_in(128_KiB));
  REQUIRE(store.save(0, all));
  const Lease load = store.pin(0, all);

  const auto wanted = store.items(0, numbered_chain(2, 1));
  CHECK(store.begin_write(0, wanted, store.fresh_id()).verdict == Verdict::wait);
  store.unpin(load);
  CHECK(store.begin_write(0, wanted, store.fresh_id()).verdict == Verdict::granted);
}

TEST_CASE("a block that is removed while it is loaded keeps its bytes until the load ends") {
  CheckedStore store(128_KiB, {{4_KiB}});
  const std::vector<Key> keys = numbered_chain(1, 1);
  REQUIRE(store.save(0, keys));
  const Lease load = store.pin(0, keys);

  SECTION("by remove") {
    store.remove(0, keys);
  }
  SECTION("by reset") {
    store.reset(0);
  }
  for (std::uint64_t number = 1; number < 10; ++number) {
    REQUIRE(store.save(0, numbered_chain(number, 10)));
  }
  CHECK(store.unpin(load) == std::vector{Code::voided});
}

TEST_CASE("sessions get half of the pool, so that saves go on whatever they do") {
  CheckedStore store(1_MiB, {{4_KiB}});
  const std::size_t half = pages_in(1_MiB) / 2;
  const std::vector<Key> keys = numbered_chain(1, 2 * half);
  const core::OperationId greedy = store.fresh_id();
  std::vector<Lease> windows;
  do {
    windows.push_back(store.begin_write(0, store.missing(0, keys), greedy, true));
  } while (windows.back().verdict == Verdict::granted);
  CHECK(windows.back().verdict == Verdict::no_space);
  CHECK(store.missing(0, keys).size() == half);

  const auto wanted = store.items(0, numbered_chain(2, 1));
  CHECK(store.begin_write(0, wanted, store.fresh_id(), true).verdict == Verdict::wait);
  CHECK(store.save(0, numbered_chain(3, half)));
  store.abort(windows.front());
  CHECK(store.begin_write(0, wanted, store.fresh_id(), true).verdict == Verdict::granted);
}

TEST_CASE("a session that holds slots is never told to wait for more") {
  CheckedStore store(128_KiB, {{4_KiB}});
  const std::vector<Key> loaded = numbered_chain(1, pages_in(128_KiB) - 1);
  REQUIRE(store.save(0, loaded));
  store.pin(0, loaded);

  const std::vector<Key> keys = numbered_chain(2, 2);
  const core::OperationId session = store.fresh_id();
  REQUIRE(store.begin_write(0, store.missing(0, keys), session, true).grant.items.size() == 1);
  CHECK(store.begin_write(0, store.missing(0, keys), session, true).verdict == Verdict::busy);
}

TEST_CASE("what a reset leaves behind goes before another cache's older blocks") {
  CheckedStore store(128_KiB, {{4_KiB}, {4_KiB}});
  const std::size_t half = pages_in(128_KiB) / 2;
  REQUIRE(store.save(0, numbered_chain(1, half)));
  REQUIRE(store.save(1, numbered_chain(2, half)));
  store.reset(1);

  CHECK(store.save(1, numbered_chain(3, half)));
  CHECK(store.serves(0, numbered_chain(1, half)));
}

TEST_CASE("a block larger than the pool is refused without evicting anything") {
  CheckedStore store(128_KiB, {{4_KiB}, {128_KiB}});
  REQUIRE(store.save(0, numbered_chain(1, 10)));

  const auto wanted = store.items(1, numbered_chain(2, 1));
  CHECK(store.begin_write(1, wanted, store.fresh_id()).verdict == Verdict::no_space);
  CHECK(store.evictions() == 0);
}

}  // namespace
}  // namespace kvactor::test
