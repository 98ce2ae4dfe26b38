// A disk that is away costs only its own blocks, and brings no removed block back.

#include <random>

#include "tests/core/disk/several.hpp"

namespace kvactor::test {
namespace {

const auto stored = chain(1, 60);

/// Leaves `stored` on the disks, and no process running.
void fill(Shelf& shelf) {
  Life life = shelf.start();
  put_below(life, stored);
  shelf.lose_power();
}

bool names(const Status& status, Code code, std::string_view text) {
  UNSCOPED_INFO(status.message());
  return status.code() == code && status.message().find(text) != std::string::npos;
}

enum class Trouble : std::uint8_t { hangs, fails, is_unplugged };

void begin_trouble(Trouble trouble, SimDisk& disk) {
  if (trouble == Trouble::hangs) disk.is_frozen = true;
  if (trouble == Trouble::fails) disk.faults = [](const SimDisk::Call&) { return Fault::error; };
  if (trouble == Trouble::is_unplugged) disk.unplug();
}

void end_trouble(SimDisk& disk) {
  disk.is_frozen = false;
  disk.faults = nullptr;
  disk.plug_in();
}

/// Writes to every disk, by which the tier notices one that is in trouble.
void keep_busy(Life& life) {
  static std::uint64_t number = 500;
  REQUIRE(put(life.cache, chain(++number, 40), {.timeout = 30s}).ok());
  REQUIRE(life.flush());
  life.world.advance(11s);
}

TEST_CASE("a disk in trouble costs only its blocks, which hit again when it returns") {
  const Trouble trouble = GENERATE(Trouble::hangs, Trouble::fails, Trouble::is_unplugged);
  Shelf shelf(3);
  fill(shelf);
  Life life = shelf.start();
  REQUIRE(life.disk().disks_in_use == 3);
  begin_trouble(trouble, shelf[1]);
  keep_busy(life);
  CHECK(life.disk().disks_in_use == 2);
  CHECK(has_warned(shelf[1], "left out"));
  const std::size_t left = matching(life.cache, stored);
  CHECK((left >= 30 && left <= 50));
  CHECK(loadable(life.cache, stored) == left);

  end_trouble(shelf[1]);
  life.world.advance(10s);
  CHECK(life.disk().disks_in_use == 3);
  CHECK(has_warned(shelf[1], "in use again"));
  CHECK(prefix(life.cache, stored) == stored.size());
  CHECK(put(life.cache, stored)->count(Code::already_stored) == stored.size());
  CHECK(serves(life.cache, stored));
  CHECK(life.world.leaks().empty());
}

TEST_CASE("a flush succeeds by writing elsewhere what a disk in trouble was given") {
  const Trouble trouble = GENERATE(Trouble::hangs, Trouble::fails, Trouble::is_unplugged);
  const bool is_written_first = GENERATE(false, true);
  Shelf shelf(2);
  fill(shelf);
  const auto keys = chain(2, 100);
  {
    Life life = shelf.start({}, {.pool_bytes = 4_MiB});
    if (!is_written_first) begin_trouble(trouble, shelf[1]);
    REQUIRE(put(life.cache, keys).ok());
    life.world.run_until_idle();
    if (is_written_first) begin_trouble(trouble, shelf[1]);
    const Result<Flushed> flushed = life.cache.flush().wait();
    REQUIRE(flushed.ok());
    CHECK(flushed->dropped_parts == 0);
    shelf.lose_power();
  }
  CHECK(serves(shelf.start({0}).cache, keys));
}

TEST_CASE("what a disk had not synced when it left counts as dropped") {
  Shelf shelf(2);
  Life life = shelf.start();
  put_chains(life, 1, 21);
  shelf[1].unplug();
  const Result<Flushed> flushed = life.cache.flush().wait();
  REQUIRE(flushed.ok());
  std::size_t kept = 0;
  for (std::uint64_t number = 1; number < 21; ++number)
    kept += matching(life.cache, chain(number, 4));
  CHECK(kept < 80);
  CHECK(flushed->dropped_parts == 80 - kept);
}

TEST_CASE("a load that waits for a disk which hangs gets the other disks' blocks") {
  Shelf shelf(2);
  fill(shelf);
  Life life = shelf.start();
  shelf[1].is_frozen = true;
  Blocks blocks(stored.size(), block_bytes);
  const Result<Report> loaded = life.cache.load(stored, blocks, {.timeout = 30s}).wait();
  CHECK(life.world.elapsed() < 3s);
  CHECK(loaded->count(Code::ok) == matching(life.cache, stored));
  CHECK(loaded->count(Code::ok) + loaded->count(Code::miss) == stored.size());
  CHECK(loaded->count(Code::ok) >= 20);
}

TEST_CASE("a process that was frozen does not take its disks for hung") {
  Shelf shelf(2);
  for (SimDisk& disk : shelf.disks) disk.latency = [](const SimDisk::Call&) { return 1ms; };
  Life life = shelf.start();
  REQUIRE(put(life.cache, chain(1, 8)).ok());
  life.world.skip(1min);
  CHECK(life.flush());
  CHECK((shelf[0].warnings.empty() && shelf[1].warnings.empty()));
}

TEST_CASE("a disk that is missing or hangs at the start joins later, and is never made again") {
  const Trouble trouble = GENERATE(Trouble::hangs, Trouble::fails, Trouble::is_unplugged);
  Shelf shelf(2);
  fill(shelf);
  begin_trouble(trouble, shelf[0]);
  Life life = shelf.start();
  CHECK(life.world.elapsed() <= (trouble == Trouble::hangs ? 5s : 0s));
  CHECK(life.disk().disks_in_use == 1);
  CHECK(has_warned(shelf[0], "left out"));
  const std::size_t left = loadable(life.cache, stored);
  CHECK((left >= 20 && left <= 40));
  life.world.advance(30s);
  CHECK(shelf[0].attempts_to_make == 0);

  end_trouble(shelf[0]);
  life.world.advance(10s);
  CHECK(serves(life.cache, stored));
}

TEST_CASE("a cache that is opened after a disk has returned has that disk's blocks") {
  Shelf shelf(2);
  fill(shelf);
  shelf[1].unplug();
  Life life = shelf.start({}, {.pool_bytes = small_pool_bytes}, spec_of(4_KiB));
  shelf[1].plug_in();
  life.world.advance(2s);
  CHECK(serves(life.world.open(spec_of(block_bytes)), stored));
}

TEST_CASE("with every disk away the pool works, and a flush fails until one is back") {
  Shelf shelf(2);
  Life life = shelf.start();
  for (SimDisk& disk : shelf.disks) disk.unplug();
  REQUIRE(put(life.cache, chain(1, 4)).ok());
  for (int attempt = 0; attempt < 5; ++attempt) {
    CHECK(life.cache.flush().wait().code() == Code::file_io_error);
    life.world.advance(1s);
  }
  CHECK(life.disk().disks_in_use == 0);
  CHECK(serves(life.cache, chain(1, 4)));
  shelf[1].plug_in();
  life.world.advance(10s);
  CHECK(life.flush());
}

TEST_CASE("adding a disk or taking one out loses nothing on the others") {
  Shelf shelf(3);
  {
    Life life = shelf.start({0});
    REQUIRE(life.cache.reset().wait().ok());
    put_below(life, chain(2, 30));
  }
  {
    Life life = shelf.start({1, 0});
    CHECK(serves(life.cache, chain(2, 30)));
    put_below(life, stored);
  }
  const std::size_t on_first = loadable(shelf.start({0}).cache, stored);
  const std::size_t on_second = loadable(shelf.start({2, 1}).cache, stored);
  CHECK((on_first >= 20 && on_second >= 20 && on_first + on_second == stored.size()));
  CHECK(serves(shelf.start().cache, stored));
}

TEST_CASE("a disk that returns applies the removals that it has missed, and keeps the rest") {
  const Trouble trouble = GENERATE(Trouble::hangs, Trouble::fails, Trouble::is_unplugged);
  const auto doomed = std::span(stored).first(30);
  const auto spared = std::span(stored).subspan(30);
  Shelf shelf(2);
  fill(shelf);
  {
    Life life = shelf.start();
    begin_trouble(trouble, shelf[1]);
    const Status removed = life.cache.remove(doomed, {.timeout = 30s}).wait().status();
    CHECK(names(removed, Code::incomplete, "/disk-1"));
    end_trouble(shelf[1]);
    life.world.advance(10s);
    CHECK(matching(life.cache, doomed) + loadable(life.cache, doomed) == 0);
    CHECK(serves(life.cache, spared));
    CHECK(life.cache.remove(doomed).wait().ok());
    shelf.lose_power();
  }
  CHECK(loadable(shelf.start({1}).cache, doomed) == 0);
  CHECK(serves(shelf.start().cache, spared));
}

TEST_CASE("a disk that has missed a removal over a restart drops that cache, and only once") {
  const bool is_listed = GENERATE(false, true);
  const bool resets = GENERATE(false, true);
  Shelf shelf(2);
  fill(shelf);
  const CacheSpec other = spec_of(8_KiB);
  {
    Life life = shelf.start({}, {.pool_bytes = small_pool_bytes}, other);
    put_below(life, stored);
  }
  std::size_t on_first = 0;
  {
    if (is_listed) shelf[1].unplug();
    Life life = is_listed ? shelf.start() : shelf.start({0});
    const Status status = resets ? life.cache.reset().wait().status()
                                 : life.cache.remove(std::span(stored).first(30)).wait().status();
    CHECK(names(status, Code::incomplete, is_listed ? "/disk-1" : "kvactor forget /disk-1"));
    on_first = matching(life.cache, stored);
    shelf.lose_power();
  }
  shelf[1].plug_in();
  {
    Life life = shelf.start();
    CHECK(loadable(life.cache, stored) == on_first);
    CHECK(serves(life.world.open(other), stored));
    put_below(life, chain(2, 40));
    shelf.lose_power();
  }
  Life life = shelf.start();
  CHECK(loadable(life.cache, stored) == on_first);
  CHECK(serves(life.cache, chain(2, 40)));
}

TEST_CASE("a disk that has lost its label still pays for the removals that it has missed") {
  Shelf shelf(2);
  fill(shelf);
  REQUIRE(shelf.start({0}).cache.remove(stored).wait().code() == Code::incomplete);
  for (const std::string& name : shelf[1].names()) {
    if (name.starts_with("kvactor-label")) shelf[1].bytes(name).at(9) ^= std::byte{1};
  }
  Life life = shelf.start();
  CHECK(loadable(life.cache, stored) == 0);
  CHECK(life.cache.remove(stored).wait().ok());
}

TEST_CASE(
    "a block that was saved again while its disk was away outlasts the loss of its second copy") {
  Shelf shelf(2);
  fill(shelf);
  shelf[1].unplug();
  Life life =
      shelf.start({}, {.pool_bytes = small_pool_bytes, .runs_short_calls = GENERATE(false, true)});
  put_below(life, stored);
  shelf[1].plug_in();
  life.world.advance(2s);
  shelf[0].unplug();
  put_below(life, chain(3, 4));
  REQUIRE(life.disk().disks_in_use == 1);
  const std::size_t left = matching(life.cache, stored);
  CHECK(loadable(life.cache, stored) == left);
  CHECK((left >= 20 && left <= 40));
}

TEST_CASE("a removal that crosses a disk's return leaves no match behind") {
  for (std::uint64_t seed = 1; seed <= 40; ++seed) {
    Shelf shelf(2);
    const auto keys = chain(1, 8);
    {
      Life life = shelf.start();
      put_chains(life, 2, 3);
      REQUIRE(put(life.cache, keys).ok());
      REQUIRE(life.flush());
    }
    shelf[1].unplug();
    Life life =
        shelf.start({}, {.pool_bytes = small_pool_bytes, .seed = seed, .runs_short_calls = false});
    life.world.run_until_idle();
    shelf[1].plug_in();
    life.world.skip(1s);
    for (std::uint64_t step = 0; step < seed % 5; ++step) life.world.step();
    (void)life.cache.remove(keys).wait();
    life.world.run_until_idle();
    REQUIRE(life.disk().disks_in_use == 2);
    REQUIRE(matching(life.cache, keys) == 0);
  }
}

TEST_CASE("no order of lists, absences and losses of power brings back what was removed with ok") {
  const std::uint64_t seed = GENERATE(range(1, 25));
  CAPTURE(seed);
  std::mt19937_64 random(seed);
  Shelf shelf(3);
  (void)shelf.start();
  std::vector<Key> gone;
  std::vector<Key> saved;
  for (std::uint64_t round = 1; round <= 12; ++round) {
    WorldOptions options{.pool_bytes = small_pool_bytes, .seed = random()};
    const std::size_t sure = random() % 3;
    for (std::size_t index = 0; index < 3; ++index) {
      shelf[index].plug_in();
      if (index == sure || random() % 5 != 0) options.disks.push_back(&shelf[index]);
      if (index != sure && random() % 5 == 0) shelf[index].unplug();
    }
    Life life(std::move(options), spec_of(block_bytes));
    for (int step = 0; step < 4; ++step) {
      if (!gone.empty()) REQUIRE(matching(life.cache, gone) + loadable(life.cache, gone) == 0);
      const auto keys = chain(round * 10 + step, 6);
      REQUIRE(put(life.cache, keys).ok());
      saved.insert(saved.end(), keys.begin(), keys.end());
      if (random() % 2 == 0) life.flush();
      SimDisk& disk = shelf[random() % 3];
      random() % 4 == 0 ? disk.unplug() : disk.plug_in();
      life.world.advance(random() % 3 * 1s);

      std::ranges::shuffle(saved, random);
      const bool resets = random() % 8 == 0;
      const auto doomed = std::span(saved).last(resets ? saved.size() : 3);
      if (resets ? life.cache.reset().wait().ok() : life.cache.remove(doomed).wait().ok()) {
        gone.insert(gone.end(), doomed.begin(), doomed.end());
        saved.resize(saved.size() - doomed.size());
      }
    }
    shelf.lose_power();
  }
  CHECK_FALSE(gone.empty());
}

TEST_CASE("a shutdown writes the other disks' indexes while one hangs") {
  Shelf shelf(2);
  fill(shelf);
  {
    Life life = shelf.start({}, {.pool_bytes = 4_MiB});
    shelf[1].is_frozen = true;
    keep_busy(life);
    REQUIRE(put(life.cache, chain(2, 50)).ok());
    const Duration before = life.world.elapsed();
    life.world.runtime().shutdown();
    CHECK(life.world.elapsed() - before <= 2s);
    shelf[0].kill();
  }
  CHECK(serves(shelf.start({0}).cache, chain(2, 50)));
}

}  // namespace
}  // namespace kvactor::test
