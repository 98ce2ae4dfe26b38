#include <cstdlib>
#include <list>
#include <map>
#include <set>

#include "tests/core/disk/simulated.hpp"

// Random calls, faults and crashes on a disk that turns over. Every write has bytes of its own, so
// a load shows which one it got.

namespace kvactor::test {
namespace {

constexpr std::uint64_t quota_bytes = 1_MiB;
constexpr std::uint64_t chains = 24;

enum class Weather : std::uint8_t { calm, errors, lies };

class Storm {
 public:
  Storm(std::uint64_t seed, Weather weather) : random_(seed), disk_(seed), weather_(weather) {
    spec_ = spec_of(std::array<std::uint64_t, 3>{1000, 12_KiB, 70_KiB}[seed % 3]);
    disk_.latency = [this](const SimDisk::Call&) {
      return random_() % 50 == 0 ? 300ms : std::chrono::milliseconds(random_() % 3);
    };
  }

  void live() {
    Life life(disk_,
              {.pool_bytes = spec_.parts[0].size_bytes * 20,
               .max_blocks = random_() % 2 == 0 ? std::optional(5) : std::nullopt,
               .seed = random_(),
               .disk_bytes = quota_bytes},
              spec_);
    // A loss of power may bring back a file that was deleted, for as long as the start takes.
    disk_.peak_bytes = 0;
    disk_.faults = [this](const SimDisk::Call& call) { return fault_of(call); };
    for (int step = 0; step < 150 && !disk_.is_killed(); ++step) {
      act(life.cache);
      for (std::uint64_t turns = random_() % 30; turns != 0; --turns) life.world.step();
      life.world.skip(std::chrono::milliseconds(random_() % 3));
      std::erase_if(reads_, [this](Read& read) { return read.load.ready() && check(read); });
    }
    if (random_() % 2 == 0) disk_.lose_power();
    for (Read& read : reads_) check(read);
    reads_.clear();
    disk_.faults = nullptr;
    if (!disk_.is_killed()) settle(life);
    REQUIRE(disk_.peak_bytes <= quota_bytes);
  }

  std::uint64_t disk_hits = 0;

 private:
  struct Read {
    std::vector<Key> keys;
    Blocks blocks;
    /// For each key, the lowest version that it may have.
    std::vector<std::uint64_t> floors;
    Load load{};
  };

  Fault fault_of(const SimDisk::Call& call) {
    if (random_() % 1000 == 0) return Fault::crash;
    if (weather_ == Weather::calm || random_() % 25 != 0) return Fault::none;
    if (weather_ == Weather::errors || call.action > Action::write) return Fault::error;
    return std::array{Fault::error, Fault::lost, Fault::torn, Fault::misdirected,
                      Fault::flipped}[random_() % 5];
  }

  void act(const Cache& cache) {
    const auto keys = chain(random_() % chains, 1 + random_() % 12);
    const std::uint64_t dice = random_() % 100;
    if (dice < 40) {
      ++version_;
      const Codes codes = put(cache, keys, {}, version_)->codes;
      for (std::size_t i = 0; i < keys.size(); ++i) {
        if (codes[i] != Code::already_stored) written_[keys[i]].insert(version_);
      }
    } else if (dice < 80) {
      Read& read = reads_.emplace_back(Read{keys, Blocks(keys.size(), block_bytes_of(cache)), {}});
      for (const Key& key : keys) read.floors.push_back(std::max(reset_floor_, floors_[key]));
      read.load = cache.load(keys, read.blocks, {.timeout = random_() % 8 == 0 ? 1ms : 2000ms});
    } else if (dice < 85) {
      cache.prefetch(keys).then([](const auto&) {});
    } else if (dice < 90) {
      cache.flush().then([](const auto&) {});
    } else if (dice < 98) {
      if (!cache.remove(keys).wait().ok()) return;
      for (const Key& key : keys) floors_[key] = version_ + 1;
    } else if (cache.reset().wait().ok()) {
      reset_floor_ = version_ + 1;
    }
  }

  bool check(Read& read) {
    const Codes codes = read.load.wait()->codes;
    for (std::size_t i = 0; i < codes.size(); ++i) {
      if (codes[i] != Code::ok) continue;
      const std::set<std::uint64_t>& versions = written_[read.keys[i]];
      REQUIRE(std::any_of(versions.lower_bound(read.floors[i]), versions.end(), [&](auto version) {
        return read.blocks.holds(i, read.keys[i], version);
      }));
    }
    return true;
  }

  /// Once the faults stop, the directory says exactly what can be loaded, and nothing is held.
  void settle(Life& life) {
    disk_.latency = nullptr;
    life.world.advance(100s);
    for (int attempt = 0; attempt < 3; ++attempt) life.flush();
    REQUIRE(life.flush());
    for (std::uint64_t number = 0; number < chains; ++number) {
      const auto keys = chain(number, 12);
      for (const Key& key : keys) {
        life.world.run_until_idle();
        const bool matches = matching(life.cache, {&key, 1}) == 1;
        const Code code = life.cache.prefetch({&key, 1}).wait().code();
        REQUIRE(matches == (code != Code::miss));
      }
    }
    REQUIRE(life.world.leaks().empty());
    REQUIRE(life.disk().spills_waiting == 0);
    disk_hits += life.hits().disk;
  }

  std::mt19937_64 random_;
  SimDisk disk_;
  Weather weather_;
  CacheSpec spec_;
  std::list<Read> reads_;
  std::uint64_t version_ = 0;
  std::map<Key, std::set<std::uint64_t>> written_;
  std::map<Key, std::uint64_t> floors_;
  std::uint64_t reset_floor_ = 0;
};

TEST_CASE("no storm on the disk gives a wrong or removed block, hangs or leaks") {
  const char* wanted = std::getenv("KVACTOR_STORM_SEEDS");
  const std::uint64_t seeds = wanted == nullptr ? 12 : std::strtoull(wanted, nullptr, 10);
  const Weather weather = GENERATE(Weather::calm, Weather::errors, Weather::lies);
  std::uint64_t disk_hits = 0;
  for (std::uint64_t seed = 1; seed <= seeds; ++seed) {
    CAPTURE(weather, seed);
    Storm storm(seed, weather);
    for (int life = 0; life < 4; ++life) storm.live();
    disk_hits += storm.disk_hits;
  }
  CHECK(disk_hits > 100);
}

}  // namespace
}  // namespace kvactor::test
