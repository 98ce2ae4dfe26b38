#include "core/eviction/retention.hpp"

#include <algorithm>
#include <chrono>
#include <map>
#include <random>
#include <set>
#include <vector>

#include "tests/support/catch.hpp"
#include "tests/support/counting_lru.hpp"

namespace kvactor::core {
namespace {

using EntryIds = std::vector<EntryId>;

Time second(std::uint64_t number) {
  return Time(std::chrono::seconds(number));
}

/// Entries of one byte, which are inserted in the order of their ids.
struct Retaining {
  Retaining(EntryId entries, Retention::Limits limits) {
    retention.set_limits(limits);
    for (EntryId entry = 0; entry < entries; ++entry) retention.insert(entry);
  }

  void retain(const EntryIds& chain, std::uint64_t until, RetainerId retainer = 0) {
    for (std::uint32_t depth = 0; depth < chain.size(); ++depth) {
      retention.retain(chain[depth], {1, chain[depth], depth}, retainer, second(until), second(0));
    }
  }

  EntryIds victims() {
    EntryIds all;
    retention.offer_victims([&](EntryId entry) {
      all.push_back(entry);
      return true;
    });
    return all;
  }

  std::size_t offers = 0;
  Retention retention{std::make_unique<test::CountingLru>(offers)};
};

TEST_CASE("retained entries are offered last, the soonest to expire and the deepest first") {
  Retaining pool(6, {100});
  pool.retain({0, 1}, 20);
  pool.retain({2, 3}, 10);
  CHECK(pool.victims() == EntryIds{4, 5, 3, 2, 1, 0});
  CHECK(pool.retention.retained_bytes() == 4);
  CHECK(pool.retention.next_expiry() == second(10));
}

TEST_CASE("an entry whose retention ends is where it would have been without it") {
  Retaining pool(4, {100});
  pool.retain({1}, 10);
  SECTION("if its turn has not come") {
    pool.retention.release(1, 0, second(1));
    CHECK(pool.victims() == EntryIds{0, 1, 2, 3});
  }
  SECTION("which is first if its turn has passed") {
    REQUIRE(pool.victims() == EntryIds{0, 2, 3, 1});
    pool.retention.expire(second(10), 100);
    CHECK(pool.victims() == EntryIds{1, 0, 2, 3});
  }
  SECTION("unless it has been used since") {
    REQUIRE(pool.victims() == EntryIds{0, 2, 3, 1});
    pool.retention.protect(EntryIds{1, no_entry});
    pool.retention.insert(4);
    pool.retention.expire(second(10), 100);
    CHECK(pool.victims() == EntryIds{0, 2, 3, 1, 4});
  }
  CHECK(pool.retention.retained_bytes() == 0);
}

TEST_CASE("searches for a victim pass over a retained entry only once") {
  Retaining pool(1000, {1000});
  for (EntryId entry = 0; entry < 500; ++entry) pool.retain({entry}, 10);
  for (int search = 0; search < 100; ++search) {
    pool.retention.offer_victims([&](EntryId entry) {
      pool.retention.erase(entry);
      return false;
    });
  }
  CHECK(pool.offers == 600);
}

TEST_CASE("one search sets only so many entries aside, and the next goes on from there") {
  constexpr EntryId retained = Retention::set_asides_per_search + 10;
  Retaining pool(retained + 1, {retained});
  for (EntryId entry = 0; entry < retained; ++entry) pool.retain({entry}, 10);
  EntryIds offered;
  const auto take_one = [&](EntryId entry) {
    offered.push_back(entry);
    return false;
  };
  CHECK_FALSE(pool.retention.search(Retention::Unit::part, take_one));
  CHECK(pool.offers == Retention::set_asides_per_search);
  CHECK(pool.retention.search(Retention::Unit::part, take_one));
  CHECK(offered == EntryIds{retained});
}

TEST_CASE("a companion is hidden from searches for blocks while its block has a retained part") {
  Retaining pool(3, {100, 100});
  pool.retain({1}, 10);
  pool.retention.set_aside_with(0, 1);
  const auto blocks = [&] {
    EntryIds all;
    REQUIRE(pool.retention.search(Retention::Unit::block, [&](EntryId entry) {
      all.push_back(entry);
      return true;
    }));
    return all;
  };
  REQUIRE(blocks() == EntryIds{2, 1});
  REQUIRE(pool.victims() == EntryIds{0, 2, 1});
  EntryIds expected;
  SECTION("until the retention ends") {
    pool.retention.release(1, 0, second(1));
    expected = {0, 1, 2};
  }
  SECTION("until the retained part is gone") {
    pool.retention.erase(1);
    expected = {0, 2};
  }
  SECTION("until it is used") {
    pool.retention.protect(EntryIds{0});
    expected = {2, 0, 1};
  }
  SECTION("until it is retained itself") {
    pool.retention.retain(0, {1, 1, 0}, 0, second(20), second(0));
    expected = {2, 1, 0};
  }
  SECTION("and may be erased") {
    pool.retention.erase(0);
    pool.retention.release(1, 0, second(1));
    expected = {1, 2};
  }
  CHECK(blocks() == expected);
  CHECK(pool.victims() == expected);
}

TEST_CASE("a part that exceeds the limit by itself is not retained, and ends no retention") {
  Retaining pool(3, {4});
  pool.retain({0, 1}, 10);
  pool.retention.retain(2, {5, 2, 0}, 0, second(20), second(0));
  CHECK(pool.victims() == EntryIds{2, 1, 0});
  CHECK(pool.retention.retained_bytes() == 2);
}

TEST_CASE("at a limit, a chain is retained as far as it fits, and displaces no other") {
  Retaining pool(6, GENERATE(Retention::Limits{4}, Retention::Limits{100, 4}));
  pool.retain({0, 1, 2}, 10);
  pool.retain({3, 4, 5}, 20);
  CHECK(pool.victims() == EntryIds{4, 5, 2, 1, 0, 3});
}

TEST_CASE("no number of retainers makes a release end another retainer's retention") {
  Retaining pool(1, {100});
  constexpr RetainerId retainers = 3 * Retention::max_retainers;
  const bool ascends = GENERATE(false, true);
  const RetainerId faithful = GENERATE(range<RetainerId>(1, 3 * Retention::max_retainers + 1));
  const auto until = [&](RetainerId each) { return ascends ? 10 + each : 100 - each; };
  for (RetainerId each = 1; each <= retainers; ++each) pool.retain({0}, until(each), each);
  for (RetainerId each = 1; each <= retainers; ++each) {
    if (each != faithful) pool.retention.release(0, each, second(1));
  }
  pool.retention.expire(second(until(faithful) - 1), 100);
  CHECK(pool.retention.is_retained(0));
  pool.retention.expire(second(100), 100);
  CHECK_FALSE(pool.retention.is_retained(0));
}

TEST_CASE("under random calls, every entry is offered once, and the retained ones last") {
  Retention retention(make_policy(GENERATE(from_range(policy_names))));
  retention.set_limits({1000});
  std::mt19937_64 random(GENERATE(1, 2, 3));
  std::map<EntryId, std::map<RetainerId, Time>> model;
  for (std::uint64_t step = 0; step < 5000; ++step) {
    const Time now = second(step);
    retention.expire(now, SIZE_MAX);
    const auto entry = static_cast<EntryId>(random() % 40);
    const RetainerId retainer = random() % Retention::max_retainers;
    const std::uint64_t action = random() % 6;
    if (model.try_emplace(entry).second) {
      retention.insert(entry);
    } else if (action == 0) {
      retention.erase(entry);
      model.erase(entry);
    } else if (action == 1) {
      retention.protect(EntryIds{entry});
    } else if (action == 2) {
      const std::vector<Item> chain{{{1, entry}}};
      retention.record_request({0, chain, EntryIds{entry}, 1});
    } else if (action == 3) {
      retention.release(entry, retainer, now);
      model[entry].erase(retainer);
    } else {
      const Time expiry = second(step + 1 + random() % 300);
      retention.retain(entry, {1, entry, 0}, retainer, expiry, now);
      model[entry][retainer] = std::max(model[entry][retainer], expiry);
    }
    if (random() % 20 != 0) continue;

    std::multiset<EntryId> offered;
    std::vector<bool> are_retained;
    retention.offer_victims([&](EntryId victim) {
      offered.insert(victim);
      are_retained.push_back(std::ranges::any_of(
          model.at(victim), [now](const auto& hold) { return hold.second > now; }));
      return true;
    });
    REQUIRE(std::ranges::equal(offered, model, {}, {}, [](auto& each) { return each.first; }));
    REQUIRE(std::is_sorted(are_retained.begin(), are_retained.end()));
    REQUIRE(std::cmp_equal(std::ranges::count(are_retained, true), retention.retained_bytes()));
  }
}

}  // namespace
}  // namespace kvactor::core
