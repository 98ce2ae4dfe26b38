// What overlaps on the way from a save to the disk.

#include "tests/core/disk/simulated.hpp"

namespace kvactor::test {
namespace {

TEST_CASE("a long save is being written while it is still being copied") {
  SimDisk disk;
  Life life(disk, {.pool_bytes = 64_MiB}, spec_of(1_MiB));
  std::uint64_t written_at_last_chunk = 0;
  life.world.on_chunk([&] {
    written_at_last_chunk = disk.data_bytes_written;
    return Code::ok;
  });
  // A write window of this pool would take all twelve.
  REQUIRE(put(life.cache, chain(1, 12)).ok());
  CHECK(written_at_last_chunk != 0);
}

TEST_CASE("a flush writes every index before it syncs any file, and waits for the disk twice") {
  using namespace std::chrono_literals;
  SimDisk disk;
  Life life(disk, {.disk_bytes = 4_MiB});
  put_chains(life, 0, 12);
  REQUIRE(disk.names(".index").size() == 4);
  disk.latency = [](const SimDisk::Call&) { return 1ms; };
  std::vector<Action> actions;
  disk.faults = [&](const SimDisk::Call& call) {
    if (call.action != Action::read) actions.push_back(call.action);
    return Fault::none;
  };
  const std::vector<Key> from_each_region{chain(0, 1)[0], chain(4, 1)[0], chain(8, 1)[0]};
  REQUIRE(life.cache.remove(from_each_region).wait().ok());
  CHECK(life.world.elapsed() == 2ms);
  std::vector expected(3, Action::write);
  // Both files of each region, and the folder.
  expected.resize(3 + 9, Action::sync);
  CHECK(actions == expected);
  disk.faults = nullptr;
}

TEST_CASE("regions that a removal has emptied are written over before the files grow") {
  SimDisk disk;
  std::size_t new_data_files = 0;
  disk.faults = [&](const SimDisk::Call& call) {
    new_data_files += call.is(Action::create, ".data") ? 1 : 0;
    return Fault::none;
  };
  {
    Life life(disk, {.disk_bytes = 4_MiB});
    REQUIRE(put(life.cache, chain(100, 4)).ok());
    for (std::uint64_t round = 0; round < 10; ++round) {
      REQUIRE(put(life.cache, chain(round, 45)).ok());
      REQUIRE(life.flush());
      REQUIRE(life.cache.remove(chain(round, 45)).wait().ok());
    }
    disk.lose_power();
  }
  CHECK(new_data_files <= 5);
  Life next(disk, {.disk_bytes = 4_MiB});
  CHECK(serves(next.cache, chain(100, 4)));
  for (std::uint64_t round = 0; round < 10; ++round)
    CHECK(matching(next.cache, chain(round, 45)) == 0);
}

}  // namespace
}  // namespace kvactor::test
