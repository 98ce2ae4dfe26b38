// What `adaptive` makes of `Request::reuse`.

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "core/eviction/adaptive/adaptive.hpp"
#include "core/eviction/adaptive/victims.hpp"
#include "tests/core/eviction/policy_driver.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::core::adaptive {
namespace {

using test::PolicyDriver;
using Chain = PolicyDriver::Chain;

/// Makes a request's hint from whether the request will be continued.
using Caller = std::function<std::optional<bool>(bool)>;

Caller always(std::optional<bool> hint) {
  return [hint](bool) { return hint; };
}

Caller wrong_in(unsigned percent, std::uint64_t seed = 1) {
  return [percent, random = std::mt19937_64(seed)](bool is_continued) mutable {
    return is_continued != (random() % 100 < percent);
  };
}

/// A pool that serves conversations. Two requests in five are continued, 50 to 150 requests later,
/// and nothing in the keys says which. The pool has room for those, and not for all.
class Chats {
 public:
  static constexpr std::size_t room_blocks = 500;

  /// Each rank saves its own part of every block.
  explicit Chats(std::uint32_t ranks = 1, HistoryLimits limits = {})
      : policy_(std::make_unique<Adaptive>(limits)),
        pool_(*policy_, room_blocks * ranks),
        ranks_(ranks) {}

  PolicyDriver& pool() { return pool_; }
  Policy& policy() { return *policy_; }
  /// From now on, each request is saved again with two more blocks, this many requests later.
  void save_twice(std::uint64_t delay) { second_save_delay_ = delay; }

  /// Serves requests of each cache in turn, and returns the hits of each.
  std::vector<std::size_t> serve(const std::vector<Caller>& callers, std::size_t requests = 1500) {
    std::vector<std::size_t> hits(callers.size());
    for (std::size_t i = 0; i < requests; ++i, ++now_) {
      const auto cache = static_cast<CacheId>(now_ % callers.size());
      Turn turn{.number = now_, .blocks = 6, .cache = cache};
      if (!next_turns_.empty() && next_turns_.begin()->first <= now_) {
        turn = next_turns_.extract(next_turns_.begin()).mapped();
      }
      const bool is_continued = random_() % 5 < 2;
      turn.reuse = callers.at(turn.cache)(is_continued);
      hits[turn.cache] += save(turn, true);
      turn.blocks += 2;
      if (second_save_delay_) second_saves_.emplace(now_ + *second_save_delay_, turn);
      if (auto due = second_saves_.extract(now_)) save(due.mapped(), false);
      turn.blocks += 1;
      if (is_continued) next_turns_.emplace(now_ + 50 + random_() % 100, turn);
    }
    return hits;
  }

 private:
  struct Turn {
    std::uint64_t number = 0;
    std::uint32_t blocks = 0;
    CacheId cache = 0;
    std::optional<bool> reuse{};
  };

  std::size_t save(const Turn& turn, bool matches_first) {
    Chain chain = PolicyDriver::chain(turn.number, turn.blocks, 1, turn.cache);
    chain.reuse = turn.reuse;
    std::size_t hits = turn.blocks;
    for (std::uint32_t rank = 0; rank < ranks_; ++rank) {
      for (Item& item : chain.items) item.part = rank;
      const std::vector<EntryId> found = pool_.find(chain);
      const auto known =
          static_cast<std::size_t>(std::ranges::find(found, no_entry) - found.begin());
      if (matches_first) pool_.match(chain);
      pool_.store(chain);
      pool_.record_request(chain, known);
      hits = std::min(hits, known);
    }
    return hits;
  }

  std::unique_ptr<Adaptive> policy_;
  PolicyDriver pool_;
  std::uint32_t ranks_;
  std::optional<std::uint64_t> second_save_delay_;
  std::mt19937_64 random_{1};
  std::uint64_t now_ = 0;
  std::multimap<std::uint64_t, Turn> next_turns_;
  std::map<std::uint64_t, Turn> second_saves_;
};

std::size_t hits_with(const Caller& caller) {
  return Chats().serve({caller})[0];
}

/// A conversation that `Chats` never makes. It has `shared` leading blocks in common with the
/// others of this function, and then `own` blocks.
Chain forked_chain(std::uint32_t shared, std::uint64_t fork, std::uint32_t own, bool reuse) {
  Chain chain = PolicyDriver::chain(1'000'000, shared + own);
  for (Item& item : std::span(chain.items).subspan(shared)) item.key.high += 1 + fork;
  chain.reuse = reuse;
  return chain;
}

/// How many of the chain's blocks are in the pool.
std::size_t blocks_held(const PolicyDriver& pool, const Chain& chain) {
  return chain.items.size() -
         static_cast<std::size_t>(std::ranges::count(pool.find(chain), no_entry));
}

TEST_CASE("the better the hints, the more hits") {
  const std::size_t without = hits_with(always({}));
  const std::size_t noisy = hits_with(wrong_in(20));
  CHECK(noisy > without * 5 / 4);
  CHECK(hits_with(wrong_in(0)) > noisy * 9 / 8);
}

TEST_CASE("a new cache does not inherit the trust in the hints of one that had its number") {
  const auto hits_of_successor = [](const Caller& caller) {
    Chats chats;
    chats.serve({wrong_in(0)});
    chats.policy().forget_cache(0);
    return chats.serve({caller})[0];
  };
  CHECK(hits_of_successor(wrong_in(100)) == hits_of_successor(wrong_in(0)));
}

TEST_CASE("hints that are always wrong are as good as true ones") {
  CHECK(hits_with(wrong_in(100)) == hits_with(wrong_in(0)));
}

TEST_CASE("useless hints change nothing") {
  Chats reference;
  const std::vector<std::size_t> hits = reference.serve({always({})});
  for (const Caller& caller : {always(true), always(false), wrong_in(50, 1), wrong_in(50, 2)}) {
    Chats chats;
    CHECK(chats.serve({caller}) == hits);
    CHECK(chats.pool().victims() == reference.pool().victims());
  }
}

TEST_CASE("hints help when only some requests have one") {
  const bool given = GENERATE(false, true);
  const Caller caller = [given](bool is_continued) {
    return is_continued == given ? std::optional(given) : std::nullopt;
  };
  CHECK(hits_with(caller) > hits_with(always({})) * 5 / 4);
}

TEST_CASE("the hints of each cache are judged separately") {
  const auto beside_honest = [](const Caller& other) {
    return Chats().serve({wrong_in(0), other});
  };
  const std::vector<std::size_t> beside_unhinted = beside_honest(always({}));
  CHECK(beside_unhinted[0] > Chats().serve({always({}), always({})})[0] * 5 / 4);
  CHECK(beside_honest(wrong_in(50)) == beside_unhinted);
  CHECK(beside_honest(wrong_in(100)) == beside_honest(wrong_in(0)));
}

TEST_CASE("a cache whose blocks never return gets no trust for saying one thing of all") {
  const auto victims_with = [](std::optional<bool> reuse) {
    Chats chats;
    for (std::uint64_t number = 0; number < 1000; ++number) {
      chats.serve({wrong_in(0)}, 1);
      Chain scan = PolicyDriver::chain(number, 4, 1, 1);
      scan.reuse = reuse;
      chats.pool().serve(scan);
    }
    return chats.pool().victims();
  };
  CHECK(victims_with(true) == victims_with({}));
}

TEST_CASE("hints are learned when each request is saved twice, or by several ranks") {
  std::uint32_t ranks = 1;
  std::optional<std::uint64_t> delay;
  SECTION("twice at once") {
    delay = 0;
  }
  SECTION("twice, with other requests between") {
    delay = 10;
  }
  SECTION("by four ranks") {
    ranks = 4;
  }
  const auto hits = [&](const Caller& caller) {
    Chats chats(ranks);
    if (delay) chats.save_twice(*delay);
    return chats.serve({caller})[0];
  };
  const std::size_t without = hits(always({}));
  CHECK(hits(wrong_in(0)) > without * 5 / 4);
  CHECK(hits(wrong_in(50)) == without);
}

TEST_CASE("a request that will not be continued gives up only its own blocks") {
  Chats chats;
  PolicyDriver& pool = chats.pool();
  chats.serve({wrong_in(0)});
  const auto held_later = [&](const Chain& chain) {
    chats.serve({wrong_in(0)}, 3 * grace_requests);
    return blocks_held(pool, chain);
  };

  SECTION("which are all the blocks of its conversation") {
    pool.serve(forked_chain(8, 0, 0, true));
    const Chain last = forked_chain(8, 0, 4, false);
    pool.serve(last);
    CHECK(held_later(last) == 0);
  }
  SECTION("and not those of a conversation that it branches off") {
    const std::uint32_t own = GENERATE(1, 4);
    const Chain live = forked_chain(8, 0, own, true);
    const Chain ended = forked_chain(8, 1, own, false);
    pool.serve(live);
    pool.serve(ended);
    CHECK(held_later(live) == 8 + own);
    CHECK(blocks_held(pool, ended) == 8);
  }
  SECTION("and not a prefix that many requests share, even if they all say so") {
    for (std::uint64_t fork = 0; fork < 20; ++fork) {
      pool.serve(forked_chain(8, fork, 4, false));
      const std::size_t held = held_later(forked_chain(8, 0, 0, false));
      if (fork >= 12) CHECK(held == 8);
    }
  }
}

TEST_CASE("a caller whose hints turn around is learned anew") {
  const auto last_hits = [](const Caller& first, const Caller& then) {
    Chats chats(1, {.least_ghosts = 8192, .most_ghosts = 8192});
    chats.serve({first}, 1000);
    chats.serve({then}, 1500);
    return chats.serve({then}, 500)[0];
  };
  CHECK(last_hits(wrong_in(0), wrong_in(100)) > last_hits(always({}), always({})) * 5 / 4);
}

TEST_CASE("when more caches give hints than there are ids, idle ones make way") {
  const auto later_hits = [](const Caller& caller) {
    Chats chats(1, {.least_ghosts = 4096, .most_ghosts = 4096});
    for (CacheId cache = 1; cache < 2 * hint_ids; ++cache) {
      Chain chain = PolicyDriver::chain(cache, 4, 1, cache);
      chain.reuse = true;
      chats.pool().serve(chain);
    }
    chats.serve({caller});
    return chats.serve({caller}, 500)[0];
  };
  CHECK(later_hits(wrong_in(0)) > later_hits(always({})) * 5 / 4);
}

}  // namespace
}  // namespace kvactor::core::adaptive
