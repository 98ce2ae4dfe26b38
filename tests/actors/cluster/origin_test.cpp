// What a part and its cache keep on their way to another node's disk.

#include <map>

#include "core/model/shape.hpp"
#include "tests/actors/cluster/sim_cluster.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/disk_records.hpp"

namespace kvactor::test {
namespace {

std::map<Key, core::WallTime> times_on(SimDisk& disk) {
  std::map<Key, core::WallTime> times;
  for (const auto& part : records_on<core::disk::PartRecord>(disk)) {
    times[part.key] = part.descriptor.saved_at;
  }
  return times;
}

TEST_CASE("a keeper's disk has the text of a spec that only an engine has opened") {
  SimDisk disk;
  const CacheSpec spec = spec_of(4_KiB);
  SimCluster cluster(spec, Spread::one_host);
  if (GENERATE(false, true)) cluster.add({.pool_bytes = 0, .is_keeper = true});
  cluster.add({.disk = &disk, .is_keeper = true});
  Node& engine = cluster.add({.pool_bytes = 0});
  cluster.advance(1s);
  REQUIRE(put(engine.cache, chain(1, 2)).ok());
  REQUIRE(engine.cache.flush().wait().ok());
  CHECK(records_on<core::disk::Text>(disk) ==
        std::vector{core::disk::Text{core::no_tenant, core::Shape::from(spec)->identity()}});
}

TEST_CASE("a copy from another host keeps the time of each part's first save") {
  SimDisk holders_disk;
  SimDisk readers_disk;
  SimCluster cluster(spec_of(64_KiB), Spread::many_hosts);
  // The holder has most of the chain only on disk, and sends it in several windows.
  Node& holder = cluster.add({.disk = &holders_disk, .max_blocks = 8});
  Node& reader = cluster.add({.disk = &readers_disk});
  const auto keys = chain(1, 20);
  for (const Key& key : keys) {
    cluster.advance(1s);
    REQUIRE(put(holder.cache, std::vector{key}).ok());
  }
  cluster.advance(10s);
  REQUIRE(serves(reader.cache, keys));
  cluster.advance(1s);

  const auto saved = times_on(holders_disk);
  REQUIRE(saved.at(keys[19]) - saved.at(keys[0]) == 19s);
  CHECK(times_on(readers_disk) == saved);
}

TEST_CASE("a part that moves to another node keeps the time of its first save") {
  SimDisk disk;
  SimCluster cluster(spec_of(4_KiB), GENERATE(Spread::one_host, Spread::many_hosts));
  cluster.add({.disk = &disk, .is_keeper = true});
  Node& engine = cluster.add({.max_blocks = 32});
  for (std::uint64_t number = 0; number < 20; ++number) {
    cluster.advance(1s);
    REQUIRE(put(engine.cache, chain(number, 4)).ok());
  }
  cluster.advance(1s);

  const auto moved = times_on(disk);
  REQUIRE(moved.size() >= 40);
  std::map<core::WallTime, std::uint64_t> starts;
  for (std::uint64_t number = 0; number < 20; ++number) {
    for (const Key& key : chain(number, 4)) {
      if (moved.contains(key)) ++starts[moved.at(key) - std::chrono::seconds(number)];
    }
  }
  CHECK(starts.size() == 1);
}

}  // namespace
}  // namespace kvactor::test
