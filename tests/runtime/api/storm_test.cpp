#include <list>
#include <random>

#include "tests/support/catch.hpp"
#include "tests/support/world.hpp"

namespace kvactor::test {
namespace {

using enum Code;

/// Many calls at once on a tiny pool, with cancellations, tight deadlines and failing copies.
class Storm {
 public:
  explicit Storm(std::uint64_t seed)
      : random_(seed),
        world_({.pool_bytes = 128_KiB << random_() % 3,
                .max_blocks = random_() % 3 == 0 ? std::optional(8 + random_() % 20) : std::nullopt,
                .queued_operations = 2 + random_() % 10,
                .queued_bytes = 40_KiB << random_() % 4,
                .lanes = static_cast<std::uint32_t>(1 + random_() % 3),
                .seed = seed,
                .runs_short_calls = seed % 3 == 0}) {
    tenants_.emplace_back().cache = world_.open(spec_of(700, 7));
    tenants_.emplace_back().cache = world_.open(spec_of({{"a", 9000, 3}, {"b", 64, 2}}));
    world_.on_chunk([this] { return random_() % 50 == 0 ? internal_error : ok; });
  }

  void blow(int calls) {
    for (int call = 0; call < calls; ++call) {
      submit(tenants_[random_() % tenants_.size()]);
      if (!flights_.empty() && random_() % 8 == 0) {
        std::next(flights_.begin(), random_() % flights_.size())->operation.cancel();
      }
      if (random_() % 10 == 0) world_.skip(1ms);
      for (auto steps = random_() % 24; steps != 0 && world_.step(); --steps) land();
    }
    world_.advance(1min);
    land();
    world_.on_chunk(nullptr);
  }

  /// Nothing is left in flight or held, and the directory and the pool agree.
  void check_recovered() {
    CHECK(flights_.empty());
    CHECK(callbacks_ == submitted_);
    for (Blocks& blocks : released_) REQUIRE(all_are(blocks.all(), untouched));
    CHECK(world_.leaks().empty());
    std::size_t stored = 0;
    for (Tenant& tenant : tenants_) {
      const auto all = chain(0, 128);
      const auto seen = tenant.cache.inspect(all).wait();
      CHECK(std::ranges::count(seen->states, PartState::being_written) == 0);
      stored += static_cast<std::size_t>(std::ranges::count(seen->states, PartState::stored));
      Blocks blocks(all.size(), block_bytes_of(tenant.cache));
      const auto found = tenant.cache.match(all, Query::batch()).wait();
      CHECK(tenant.cache.load(all, blocks).wait()->codes == found->codes);
    }
    CHECK(world_.parts_in_pool() == stored);
  }

  [[nodiscard]] std::uint64_t history() const { return world_.history(); }
  [[nodiscard]] std::size_t blocks_checked() const { return blocks_checked_; }

 private:
  /// A block's bytes depend on its key and the epoch, so one that survives a reset is seen.
  struct Tenant {
    Cache cache;
    std::optional<Operation<Epoch>> reset;
    std::uint64_t epoch = 0;

    /// Odd while a reset is under way: a call made then may belong to the epoch on either side.
    [[nodiscard]] std::uint64_t stamp() const { return 2 * epoch + (reset ? 1 : 0); }
  };
  struct Flight {
    std::vector<Key> keys;
    Blocks blocks;
    std::uint64_t stamp;
    bool is_load;
    WriteSession session{};
    Operation<Report> operation{};

    /// Whether the block is from a save that can have been in the same epoch as this load.
    [[nodiscard]] bool has_loaded(std::size_t block) {
      const std::uint64_t reach = 1 + stamp % 2;
      for (std::uint64_t saved = stamp - std::min(stamp, reach); saved <= stamp + reach; ++saved) {
        if (blocks.holds(block, keys[block], saved)) return true;
      }
      return false;
    }
  };

  void submit(Tenant& tenant) {
    const Cache& cache = tenant.cache;
    const std::uint64_t dice = random_() % 100;
    if (dice == 0) {
      if (!tenant.reset) tenant.reset = cache.reset({.timeout = 1h});
      return;
    }
    const Options options{.timeout = random_() % 4 == 0 ? 1ms : 1s,
                          .when_full = random_() % 4 == 0 ? WhenFull::refuse : WhenFull::wait};
    const auto keys = random_chain(random_);
    const std::uint64_t stamp = tenant.stamp();
    Flight flight{keys, Blocks(keys, block_bytes_of(cache), stamp), stamp, dice < 35};
    if (flight.is_load) {
      flight.blocks.clear();
      flight.operation = cache.load(keys, flight.blocks, options);
    } else if (dice < 70) {
      flight.operation = cache.save(keys, flight.blocks, options);
    } else if (dice < 80) {
      flight.session = *cache.begin_write(keys, 5ms, options).wait();
      flight.operation = cache.write(flight.session, flight.blocks, options);
    } else if (dice < 93) {
      flight.operation = cache.match(keys, options);
    } else {
      flight.operation = cache.remove(keys, options);
    }
    ++submitted_;
    flight.operation.then([this, cache, session = std::move(flight.session)](auto /*result*/) {
      ++callbacks_;
      if (random_() % 4 != 0) cache.finish_write(session).then([](auto /*finished*/) {});
    });
    flights_.push_back(std::move(flight));
    land();
  }

  /// Checks what has completed, and then scribbles on its buffers as an engine would.
  void land() {
    for (Tenant& tenant : tenants_) {
      if (!tenant.reset || !tenant.reset->ready()) continue;
      if (const auto raised = tenant.reset->wait()) tenant.epoch = raised->counter;
      tenant.reset.reset();
    }
    std::erase_if(flights_, [this](Flight& flight) {
      if (!flight.operation.ready()) return false;
      const Codes codes = flight.operation.wait()->codes;
      for (std::size_t i = 0; flight.is_load && i < codes.size(); ++i) {
        if (codes[i] != ok) continue;
        ++blocks_checked_;
        REQUIRE(flight.has_loaded(i));
      }
      flight.blocks.clear();
      released_.push_back(std::move(flight.blocks));
      return true;
    });
  }

  std::mt19937_64 random_;
  std::list<Blocks> released_;
  std::size_t submitted_ = 0;
  std::size_t callbacks_ = 0;
  std::size_t blocks_checked_ = 0;
  World world_;
  std::vector<Tenant> tenants_;
  std::list<Flight> flights_;
};

TEST_CASE("in a storm of calls, no byte is wrong or late, and nothing is left over") {
  std::size_t blocks_checked = 0;
  for (std::uint64_t seed = 1; seed <= 100; ++seed) {
    CAPTURE(seed);
    Storm storm(seed);
    storm.blow(300);
    storm.check_recovered();
    blocks_checked += storm.blocks_checked();
  }
  CHECK(blocks_checked > 3000);
}

TEST_CASE("a seed replays exactly") {
  const auto history = [](std::uint64_t seed) {
    Storm storm(seed);
    storm.blow(200);
    return storm.history();
  };
  CHECK(history(7) == history(7));
  CHECK(history(7) != history(8));
}

}  // namespace
}  // namespace kvactor::test
