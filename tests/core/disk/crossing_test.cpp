// Disks leave and return while calls of every kind are under way.

#include <deque>
#include <random>
#include <set>

#include "tests/core/disk/several.hpp"
#include "tests/support/seeds.hpp"

namespace kvactor::test {
namespace {

/// Random calls on a few chains, which overlap each other and the disks' absences.
class Crossing {
 public:
  explicit Crossing(std::uint64_t seed) : random_(seed) {
    for (std::uint64_t number = 1; number <= chains; ++number) {
      std::ranges::copy(chain(number, chain_blocks), std::back_inserter(keys_));
    }
    {
      Life life = shelf_.start();
      put_chains(life, 1, chains + 1);
      REQUIRE(life.flush());
    }
    shelf_[1].unplug();
    life_.emplace(WorldOptions{.pool_bytes = small_pool_bytes,
                               .seed = seed,
                               .runs_short_calls = seed % 2 == 0,
                               .disks = {&shelf_[0], &shelf_[1], &shelf_[2]}},
                  spec_of(block_bytes));
  }

  void act() {
    const Cache& cache = life_->cache;
    const std::vector<Key> keys = chain(1 + below(chains), 1 + below(chain_blocks));
    switch (below(10)) {
      case 0:
        if (Result<WriteSession> session = cache.begin_write(keys, 20s).wait()) {
          sessions_.emplace_back(*std::move(session), keys);
          note_write(keys);
        }
        break;
      case 1:
      case 2:
        end_a_session();
        break;
      case 3:
        note_write(keys);
        calls_.push_back(cache.save(keys, buffers_.emplace_back(keys, block_bytes)));
        break;
      case 4:
        (void)checked_load(cache, keys);
        break;
      case 5:
        calls_.push_back(cache.prefetch(keys));
        break;
      case 6:
        remove(keys);
        break;
      case 7:
        upset(shelf_[below(3)]);
        break;
      case 8:
        (void)life_->flush();
        break;
      default:
        life_->world.skip(1s);
    }
    for (std::size_t steps = below(30); steps != 0; --steps) life_->world.step();
  }

  /// With every disk back, all calls agree on what is stored, and no removed block is.
  void check_at_rest() {
    sessions_.clear();
    for (SimDisk& disk : shelf_.disks) {
      disk.faults = nullptr;
      disk.plug_in();
    }
    life_->world.advance(40s);
    REQUIRE(life_->world.leaks().empty());
    const Cache& cache = life_->cache;
    for (const Key& key : keys_) {
      CAPTURE(key.high, key.low);
      const std::vector<Key> one{key};
      const bool is_stored = cache.inspect(one).wait()->state(0) == PartState::stored;
      REQUIRE(matching(cache, one) == (is_stored ? 1U : 0U));
      REQUIRE(loadable(cache, one) == (is_stored ? 1U : 0U));
      REQUIRE_FALSE((is_stored && removed_.contains(key)));
      REQUIRE(put(cache, one)->codes[0] == (is_stored ? Code::already_stored : Code::ok));
      life_->world.run_until_idle();
    }
  }

 private:
  static constexpr std::uint64_t chains = 6;
  static constexpr std::size_t chain_blocks = 4;

  std::size_t below(std::size_t end) { return random_() % end; }

  void note_write(std::span<const Key> keys) {
    for (const Key& key : keys) removed_.erase(key);
  }

  void end_a_session() {
    if (sessions_.empty()) return;
    const auto& [session, keys] = sessions_.front();
    if (below(3) != 0) {
      (void)life_->cache.write(session, buffers_.emplace_back(keys, block_bytes)).wait();
    }
    calls_.push_back(life_->cache.finish_write(session));
    sessions_.pop_front();
  }

  /// A save that is still under way could store the blocks again.
  void remove(std::span<const Key> keys) {
    for (const Operation<Report>& call : std::exchange(calls_, {})) (void)call.wait();
    const Code code = life_->cache.remove(keys).wait().code();
    if (code == Code::ok || code == Code::incomplete) removed_.insert(keys.begin(), keys.end());
  }

  /// The first disk always works. One of the others keeps failing until it is left out, or mends.
  void upset(SimDisk& disk) {
    if (&disk == &shelf_[0] || disk.faults) {
      for (SimDisk& each : shelf_.disks) each.faults = nullptr;
      return shelf_[1].plug_in();
    }
    disk.faults = [](const SimDisk::Call&) { return Fault::error; };
    for (int round = 0; round < 3; ++round) {
      (void)put(life_->cache, chain(++filler_, 8));
      (void)life_->flush();
    }
  }

  std::mt19937_64 random_;
  Shelf shelf_{3};
  std::vector<Key> keys_;
  std::set<Key> removed_;
  std::uint64_t filler_ = 100;
  std::deque<Blocks> buffers_;
  std::optional<Life> life_;
  std::deque<std::pair<WriteSession, std::vector<Key>>> sessions_;
  std::vector<Operation<Report>> calls_;
};

TEST_CASE("calls that cross the disks' absences leave the directory and the tiers in agreement") {
  const std::uint64_t seeds = seed_count(60);
  for (std::uint64_t seed = 1; seed <= seeds; ++seed) {
    CAPTURE(seed);
    Crossing crossing(seed);
    for (int call = 0; call < 60; ++call) crossing.act();
    crossing.check_at_rest();
  }
}

}  // namespace
}  // namespace kvactor::test
