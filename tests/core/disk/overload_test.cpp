// Under overload the loads that a disk begins finish, and the others fail quickly.

#include "core/disk/read/read_plan.hpp"
#include "tests/core/disk/several.hpp"

namespace kvactor::test {
namespace {

using core::disk::ReadDemand;
using core::disk::ReadVerdict;

constexpr std::size_t load_blocks = 16;
constexpr std::uint64_t load_bytes = load_blocks * block_bytes;
/// Each disk takes 10 ms for one load.
constexpr std::uint64_t slow_speed = 100 * load_bytes;

/// Loads of chains that are only on disk.
struct Overload {
  Overload(std::size_t disks, std::uint64_t count) : shelf(disks) {
    Life life = shelf.start({}, {.pool_bytes = 4_MiB, .disk_bytes = 128_MiB});
    for (std::uint64_t number = 0; number < count; ++number) {
      REQUIRE(put(life.cache, chain(number + 1, load_blocks)).ok());
      life.world.run_until_idle();
    }
    for (SimDisk& disk : shelf.disks) disk.bytes_per_second = slow_speed;
  }

  void load(Life& life, std::uint64_t number, Duration timeout) {
    const Duration begun = life.world.elapsed();
    life.cache
        .load(chain(number + 1, load_blocks), buffers.emplace_back(load_blocks, block_bytes),
              {.timeout = timeout})
        .then([this, &life, begun](const Result<Report>& result) {
          ++codes[result.code()];
          if (result.code() == Code::overloaded) refusals.push_back(life.world.elapsed() - begun);
        });
  }

  Shelf shelf;
  std::deque<Blocks> buffers;
  std::map<Code, std::size_t> codes;
  std::vector<Duration> refusals;
};

TEST_CASE(
    "at three times the disks' speed, the loads that begin finish and the rest read nothing") {
  const std::size_t disks = GENERATE(1, 2);
  constexpr std::uint64_t loads = 240;
  Overload rig(disks, loads);
  Life life = rig.shelf.start({}, {.pool_bytes = 4_MiB, .disk_bytes = 128_MiB});
  for (std::uint64_t number = 0; number < loads; ++number) {
    rig.load(life, number, 150ms);
    life.world.advance(Duration(10ms) / 3 / disks);
  }
  life.world.advance(1s);
  CHECK(rig.codes[Code::ok] >= loads / 3);
  CHECK(rig.codes[Code::ok] + rig.codes[Code::overloaded] >= loads - loads / 30);
  CHECK(life.disk().read_bytes <= rig.codes[Code::ok] * load_bytes * 11 / 10);
  std::ranges::sort(rig.refusals);
  CHECK(rig.refusals.at(rig.refusals.size() * 3 / 4) < 10ms);
  CHECK(life.world.leaks().empty());
}

TEST_CASE("a burst on disks of unknown speed is thinned out once that speed shows") {
  Overload rig(1, 60);
  Life life = rig.shelf.start({}, {.pool_bytes = 4_MiB, .disk_bytes = 128_MiB});
  for (std::uint64_t number = 0; number < 60; ++number) rig.load(life, number, 200ms);
  life.world.advance(1s);
  CHECK(rig.codes[Code::ok] >= 15);
  CHECK(rig.codes[Code::sdk_timeout] <= 2);
}

TEST_CASE("no load is shed that has the time, or that shares its reads with another") {
  const bool is_shared = GENERATE(false, true);
  Overload rig(1, 60);
  Life life = rig.shelf.start({}, {.pool_bytes = 4_MiB, .disk_bytes = 128_MiB});
  for (std::uint64_t number = 0; number < 60; ++number) {
    rig.load(life, is_shared ? number % 8 : number, is_shared ? 150ms : 1s);
  }
  life.world.advance(2s);
  CHECK(rig.codes[Code::ok] == 60);
}

TEST_CASE("the plan lets read as many loads as are done by their first deadline") {
  using enum ReadVerdict;
  const auto plan = [](const std::vector<ReadDemand>& loads) { return plan_reads(loads); };
  CHECK(plan({{3, {1}}, {3, {1}}, {3, {1}}, {3, {1}}}) == std::vector{read, read, read, shed});
  CHECK(plan({{1.5, {1}}, {9, {1}}}) == std::vector{read, wait});
  CHECK(plan({{1, {2}}, {1, {0.1}}}) == std::vector{shed, read});
  CHECK(plan({{1, {1, 0}}, {1, {0, 1}}, {1, {1, 0}}}) == std::vector{read, read, shed});
  CHECK(plan({{1, {5}}, {2, {5}}}) == std::vector{shed, read});
}

TEST_CASE("the pace of a stall does not outlast it") {
  using core::disk::Access;
  core::disk::Health health;
  core::Time now;
  health.io_started(Access::read, now);
  health.io_ended(Access::read, 1_MiB, 0, true, now += 30s);
  CHECK(health.seconds_per_byte(Access::read) * 1_MiB > 29);
  health.io_started(Access::read, now);
  health.io_ended(Access::read, 1_MiB, 0, false, now + 1ms);
  CHECK(health.seconds_per_byte(Access::read) * 1_MiB < 0.002);
}

}  // namespace
}  // namespace kvactor::test
