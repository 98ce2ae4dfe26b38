#include "core/pool/overflow.hpp"

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "core/eviction/lru.hpp"
#include "core/pool/pool.hpp"
#include "tests/core/copy/pages.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

/// A pool for 16 blocks of one part, which are named by number.
class SmallPool {
 public:
  using Numbers = std::vector<std::uint64_t>;

  SmallPool() { pool.add_cache(0, std::array{std::uint64_t{4_KiB}}); }

  static std::vector<core::Item> items(std::uint64_t first, std::uint32_t count = 1) {
    std::vector<core::Item> all(count);
    for (std::uint32_t i = 0; i < count; ++i) all[i] = {{0, first + i}, 0, i};
    return all;
  }

  /// Stores the blocks one by one, and returns how many got slots.
  std::size_t store(std::uint64_t first, std::uint32_t count, core::Role role = core::Role::own) {
    for (std::uint32_t i = 0; i < count; ++i) {
      const core::LeaseId lease = ++last_id_;
      core::Grant grant;
      const auto verdict =
          pool.allocate({lease, 0, lease, false, items(first + i), {}, role}, grant);
      if (verdict != core::Pool::Verdict::granted) return i;
      std::array codes{Code::ok};
      pool.publish(lease, lease, codes);
    }
    return count;
  }

  /// Offers what the pool picks, with this result, and returns those blocks in ascending order.
  Numbers move(Code result = Code::ok) {
    Numbers moved;
    for (const core::Move& each : pool.overflow().pick(8)) {
      for (const core::Item& item : each.items) moved.push_back(item.key.low);
      // The adopter reads them.
      pool.pin(++last_id_, 0, each.items);
      pool.release(last_id_);
      pool.overflow().settle(each, std::vector(each.items.size(), result));
    }
    std::ranges::sort(moved);
    return moved;
  }

  Numbers evicted() {
    Numbers numbers;
    for (const auto& [cache, parts] : pool.take_evicted()) {
      for (const core::Written& part : parts) numbers.push_back(part.key.low);
    }
    return numbers;
  }

 private:
  Pages memory_{1_MiB};
  core::LeaseId last_id_ = 0;

 public:
  core::Pool pool{memory_.bytes(), std::make_unique<core::Lru>(), 16};
};

TEST_CASE("A pool offers its coldest parts once it is more than half full") {
  SmallPool small;
  small.store(0, 8);
  CHECK(!small.pool.overflow().take_need());
  CHECK(small.move().empty());

  small.store(8, 3);
  CHECK(small.pool.overflow().take_need());
  CHECK(!small.pool.overflow().take_need());
  CHECK(small.move() == SmallPool::Numbers{0, 1, 2});
  CHECK(small.move().empty());
  CHECK(small.evicted().empty());
}

TEST_CASE("A move that fails is no use of its parts, which are offered again") {
  SmallPool small;
  small.store(0, 10);
  CHECK(small.move(Code::unreachable) == SmallPool::Numbers{0, 1});
  CHECK(small.move(Code::unreachable) == SmallPool::Numbers{0, 1});
  small.store(10, 8);
  CHECK(small.evicted() == SmallPool::Numbers{0, 1});
}

TEST_CASE("A part that has moved is evicted first, unless it is used again") {
  SmallPool small;
  small.store(0, 10);
  REQUIRE(small.move() == SmallPool::Numbers{0, 1});
  small.pool.protect(0, SmallPool::items(0));
  // Another node's request names it, and that node reads it from the adopter.
  const auto chain = SmallPool::items(1);
  small.pool.record_request(0, chain, 1);
  small.store(10, 8);
  CHECK(small.evicted() == SmallPool::Numbers{1, 2});
}

TEST_CASE("A copy from another host is evicted first, but only after its request") {
  SmallPool small;
  small.store(0, 14);
  small.store(100, 2, core::Role::copy);
  small.store(14, 1);
  CHECK(small.evicted() == SmallPool::Numbers{0});

  const auto chain = SmallPool::items(100, 2);
  small.pool.record_request(0, chain, 2);
  SECTION("from its tail") {
    small.store(15, 3);
    CHECK(small.evicted() == SmallPool::Numbers{101, 100, 1});
  }
  SECTION("unless a second load wants it") {
    small.pool.record_load(0, chain);
    small.store(15, 1);
    CHECK(small.evicted() == SmallPool::Numbers{1});
  }
  SECTION("unless another node relies on it") {
    small.pool.overflow().keep(0, chain);
    small.store(15, 1);
    CHECK(small.evicted() == SmallPool::Numbers{1});
  }
}

TEST_CASE("A pool adopts into free room only, and never passes those parts on") {
  SmallPool small;
  SECTION("all of it, if it has no parts of its own") {
    CHECK(small.store(100, 20, core::Role::adopted) == 16);
    CHECK(small.evicted().empty());
    small.store(0, 4);
    CHECK(small.move().empty());
  }
  SECTION("and otherwise leaves some for its own writes") {
    small.store(0, 8);
    CHECK(small.store(100, 20, core::Role::adopted) == 4);
    CHECK(small.evicted().empty());
    CHECK(small.move() == SmallPool::Numbers{0, 1, 2, 3});
  }
}

}  // namespace
}  // namespace kvactor::test
