#include <list>
#include <random>

#include "tests/core/pool/checked_pool.hpp"

namespace kvactor::test {
namespace {

using core::Geometry;
using Lease = CheckedPool::Lease;
using Verdict = CheckedPool::Verdict;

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

TEST_CASE("a pool never lends a wrong byte or loses a slot, whatever the order of calls") {
  const std::uint64_t seed = GENERATE(range(0, 4));
  const auto max_blocks =
      GENERATE(std::optional<std::uint64_t>(), std::optional(std::uint64_t{20}));
  CAPTURE(seed, max_blocks.has_value());
  std::mt19937_64 random(seed);
  CheckedPool pool(1_MiB, {{200}, {4_KiB}, {1000, 7000, 1000}, {40'000, 64}}, max_blocks);
  std::vector<Lease> writes;
  std::vector<Lease> loads;

  for (int step = 0; step < 2500; ++step) {
    const auto cache = static_cast<core::CacheId>(random() % 4);
    const std::vector<Key> keys = random_path(random);
    const std::uint64_t dice = random() % 100;
    if (dice < 30 && !pool.missing(cache, keys).empty()) {
      const core::OperationId claimant = pool.fresh_id();
      pool.pool().protect(cache, pool.items(cache, keys), claimant);
      Lease lease = pool.begin_write(cache, pool.missing(cache, keys), claimant, dice < 10);
      // With nobody to wait for, no verdict but this one would be right.
      if (writes.empty() && loads.empty()) REQUIRE(lease.verdict == Verdict::granted);
      if (lease.verdict == Verdict::granted) writes.push_back(std::move(lease));
    } else if (dice < 60 && !writes.empty()) {
      const Lease lease = take_any(writes, random);
      if (dice % 8 == 0) {
        pool.abort(lease);
      } else {
        pool.publish(lease, {dice % 8 == 1 ? Code::not_written : Code::ok});
      }
      if (max_blocks) REQUIRE(pool.blocks() <= *max_blocks);
    } else if (dice < 78 && !loads.empty()) {
      pool.unpin(take_any(loads, random));
    } else if (dice >= 78 && dice < 94) {
      loads.push_back(pool.pin(cache, keys));
    } else if (dice >= 94 && dice < 97) {
      pool.remove(cache, keys);
    } else if (dice == 97) {
      pool.reset(cache);
    } else if (dice > 97) {
      pool.pool().sweep();
    }
  }
  CHECK(pool.evictions() > 100);

  for (const Lease& lease : writes) pool.publish(lease);
  for (core::CacheId cache = 0; cache < 4; ++cache) pool.reset(cache);
  while (pool.pool().needs_sweep()) pool.pool().sweep();
  for (const Lease& lease : loads) pool.unpin(lease);
  const core::PoolUsage usage = pool.pool().usage();
  CHECK(usage.entries == 0);
  CHECK(usage.leases == 0);
  CHECK(usage.free_slabs == usage.slabs);
}

TEST_CASE("eviction is exactly least recently used, each chain from its tail") {
  const bool capped = GENERATE(false, true);
  const std::size_t capacity = capped ? 20 : pages_in(128_KiB);
  CheckedPool pool(128_KiB, {{4_KiB}}, capped ? std::optional(capacity) : std::nullopt);
  std::mt19937_64 random(7);
  std::list<Key> newest_first;

  for (int request = 0; request < 500; ++request) {
    CAPTURE(capped, request);
    const std::vector<Key> keys = random_path(random);
    REQUIRE(pool.save(0, keys));
    for (const Key& key : keys) newest_first.remove(key);
    newest_first.insert(newest_first.begin(), keys.begin(), keys.end());
    newest_first.resize(std::min(capacity, newest_first.size()));

    REQUIRE(pool.blocks() == newest_first.size());
    REQUIRE(std::ranges::all_of(newest_first, [&](const Key& key) { return pool.has(0, key); }));
  }
}

TEST_CASE("a chain longer than the pool keeps its head") {
  const bool capped = GENERATE(false, true);
  const std::size_t capacity = capped ? 10 : pages_in(128_KiB) / 2;
  CheckedPool pool(128_KiB, {{4_KiB, 4_KiB}}, capped ? std::optional(capacity) : std::nullopt);
  REQUIRE(pool.save(0, numbered_chain(1, 5)));

  CHECK_FALSE(pool.save(0, numbered_chain(2, 40)));
  CHECK(pool.serves(0, numbered_chain(2, capacity)));
}

TEST_CASE("a write may evict the chain of one whose id differs only in its high bits") {
  CheckedPool pool(1_MiB, {{400_KiB}});
  const core::OperationId first = (std::uint64_t{1} << 37U) + 5;
  const core::OperationId second = (std::uint64_t{2} << 37U) + 5;
  REQUIRE(pool.save(0, numbered_chain(1, 2)));
  pool.pool().protect(0, pool.items(0, numbered_chain(1, 2)), first);
  CHECK(pool.begin_write(0, pool.items(0, numbered_chain(2, 1)), first).verdict ==
        Verdict::no_space);
  const Lease lease = pool.begin_write(0, pool.items(0, numbered_chain(2, 1)), second);
  REQUIRE(lease.verdict == Verdict::granted);
  pool.abort(lease);
}

TEST_CASE("a few hot small blocks in every slab neither starve large blocks nor get lost") {
  const Geometry geometry(1_MiB);
  const std::size_t per_slab = geometry.slab_bytes() / 1_KiB;
  CheckedPool pool(1_MiB, {{1_KiB}, {geometry.slab_bytes()}});
  std::vector<Key> hot;
  for (std::uint64_t slab = 0; slab < geometry.slabs(); ++slab) {
    REQUIRE(pool.save(0, numbered_chain(slab, per_slab)));
    hot.push_back({slab, 0});
  }
  REQUIRE(pool.pool().usage().free_slabs == 0);

  const std::size_t large_blocks = geometry.slabs() * 3 / 4;
  for (std::uint64_t round = 0; round < 3; ++round) {
    for (std::size_t blocks = 1; blocks <= large_blocks; ++blocks) {
      REQUIRE(pool.serves(0, hot));
      REQUIRE(pool.save(1, numbered_chain(round, blocks)));
    }
    CHECK(pool.serves(1, numbered_chain(round, large_blocks)));
  }
}

TEST_CASE("a write waits for blocks that are being loaded, and does not evict them") {
  CheckedPool pool(128_KiB, {{4_KiB}});
  const std::vector<Key> all = numbered_chain(1, pages_in(128_KiB));
  REQUIRE(pool.save(0, all));
  const Lease load = pool.pin(0, all);

  const auto wanted = pool.items(0, numbered_chain(2, 1));
  CHECK(pool.begin_write(0, wanted, pool.fresh_id()).verdict == Verdict::wait);
  pool.unpin(load);
  CHECK(pool.begin_write(0, wanted, pool.fresh_id()).verdict == Verdict::granted);
}

TEST_CASE("a block that is removed while it is loaded keeps its bytes until the load ends") {
  CheckedPool pool(128_KiB, {{4_KiB}});
  const std::vector<Key> keys = numbered_chain(1, 1);
  REQUIRE(pool.save(0, keys));
  const Lease load = pool.pin(0, keys);

  SECTION("by remove") {
    pool.remove(0, keys);
  }
  SECTION("by reset") {
    pool.reset(0);
  }
  for (std::uint64_t number = 1; number < 10; ++number) {
    REQUIRE(pool.save(0, numbered_chain(number, 10)));
  }
  CHECK(pool.unpin(load) == std::vector{Code::voided});
}

TEST_CASE("sessions get half of the pool, so that saves go on whatever they do") {
  CheckedPool pool(1_MiB, {{4_KiB}});
  const std::size_t half = pages_in(1_MiB) / 2;
  const std::vector<Key> keys = numbered_chain(1, 2 * half);
  const core::OperationId greedy = pool.fresh_id();
  std::vector<Lease> windows;
  do {
    windows.push_back(pool.begin_write(0, pool.missing(0, keys), greedy, true));
  } while (windows.back().verdict == Verdict::granted);
  CHECK(windows.back().verdict == Verdict::no_space);
  CHECK(pool.missing(0, keys).size() == half);

  const auto wanted = pool.items(0, numbered_chain(2, 1));
  CHECK(pool.begin_write(0, wanted, pool.fresh_id(), true).verdict == Verdict::wait);
  CHECK(pool.save(0, numbered_chain(3, half)));
  pool.abort(windows.front());
  CHECK(pool.begin_write(0, wanted, pool.fresh_id(), true).verdict == Verdict::granted);
}

TEST_CASE("a session that holds slots is never told to wait for more") {
  CheckedPool pool(128_KiB, {{4_KiB}});
  const std::vector<Key> loaded = numbered_chain(1, pages_in(128_KiB) - 1);
  REQUIRE(pool.save(0, loaded));
  pool.pin(0, loaded);

  const std::vector<Key> keys = numbered_chain(2, 2);
  const core::OperationId session = pool.fresh_id();
  REQUIRE(pool.begin_write(0, pool.missing(0, keys), session, true).grant.items.size() == 1);
  CHECK(pool.begin_write(0, pool.missing(0, keys), session, true).verdict == Verdict::busy);
}

TEST_CASE("what a reset leaves behind goes before another cache's older blocks") {
  CheckedPool pool(128_KiB, {{4_KiB}, {4_KiB}});
  const std::size_t half = pages_in(128_KiB) / 2;
  REQUIRE(pool.save(0, numbered_chain(1, half)));
  REQUIRE(pool.save(1, numbered_chain(2, half)));
  pool.reset(1);

  CHECK(pool.save(1, numbered_chain(3, half)));
  CHECK(pool.serves(0, numbered_chain(1, half)));
}

TEST_CASE("a block larger than the pool is refused without evicting anything") {
  CheckedPool pool(128_KiB, {{4_KiB}, {128_KiB}});
  REQUIRE(pool.save(0, numbered_chain(1, 10)));

  const auto wanted = pool.items(1, numbered_chain(2, 1));
  CHECK(pool.begin_write(1, wanted, pool.fresh_id()).verdict == Verdict::no_space);
  CHECK(pool.evictions() == 0);
}

}  // namespace
}  // namespace kvactor::test
