// Loads from a keeper into a GPU, in virtual time, on the stand-in.

#include <deque>

#include "tests/actors/cluster/sim_cluster.hpp"
#include "tests/cuda/simulated.hpp"

namespace kvactor::test {
namespace {

/// A keeper, and an engine without a pool, which has saved `keys` there. Those blocks are as much
/// as all firm loans may have together.
struct Kept {
  static constexpr std::size_t block_bytes = 256_KiB;
  static constexpr std::uint32_t layers = 4;

  Kept() {
    REQUIRE(engine.runtime.prepare_gpu(0).ok());
    REQUIRE(put(engine.cache, keys).ok());
    cluster.run_until_idle();
  }

  /// Starts a load on a GPU that hangs, and has `stream` copy the blocks to `seen` once their last
  /// layer is there, as the model would use them.
  Load load_and_use() {
    stand_in::hang(0);
    Load load = engine.cache.load(keys, blocks, at_once);
    const std::optional<Status> announced = load.wait_layer_for(layers - 1, 5ms, stream.get());
    REQUIRE((announced && announced->ok()));
    seen.copy_from(blocks, stream.get());
    return load;
  }

  /// Saves more than the keeper's pool holds, which evicts whatever is not on loan.
  void flood_keeper() {
    const Node& other = cluster.add({.pool_bytes = 0});
    for (std::uint64_t round = 0; round < 12; ++round) {
      REQUIRE(put(other.cache, chain(100 + round, 8)).ok());
    }
  }

  GpuCase gpu_case;
  std::vector<Key> keys = chain(1, 8);
  GpuBlocks blocks{keys.size(), block_bytes};
  GpuBlocks seen{keys.size(), block_bytes};
  OwnStream stream;
  SimCluster cluster{spec_of(block_bytes, layers), Spread::one_host};
  Node& keeper = cluster.add({.is_keeper = true, .policy = "lru"});
  Node& engine = cluster.add({.pool_bytes = 0});
};

TEST_CASE("layers from a keeper are announced by events, before their copies have run") {
  Kept rig;
  const Load load = rig.load_and_use();
  stand_in::heal();
  CHECK(load.wait().ok());
  must(cudaStreamSynchronize(rig.stream.get()));
  CHECK(rig.seen.holds(rig.keys));
  rig.cluster.run_until_idle();
  CHECK(rig.keeper.leaks().empty());
}

TEST_CASE(
    "a layer that was announced by an event has the right bytes, however late its copy runs") {
  const std::string mishap = GENERATE("frozen", "cut off", "cancelled");
  CAPTURE(mishap);
  Kept rig;
  const Load load = rig.load_and_use();
  rig.engine.is_frozen = mishap == "frozen";
  rig.engine.is_cut_off = mishap == "cut off";
  if (mishap == "cancelled") load.cancel();
  rig.cluster.advance(1min);
  rig.flood_keeper();

  stand_in::heal();
  must(cudaStreamSynchronize(rig.stream.get()));
  CHECK(rig.seen.holds(rig.keys));
  rig.engine.is_frozen = rig.engine.is_cut_off = false;
  rig.cluster.advance(1min);
  CHECK(load.ready());
  CHECK(rig.cluster.leaks().empty());
}

TEST_CASE("a loan that cannot be firm announces a layer only once it is copied and checked") {
  Kept rig;
  const GpuBlocks more(rig.keys.size(), Kept::block_bytes);
  const Load firm = rig.load_and_use();
  const Load load = rig.engine.cache.load(rig.keys, more, at_once);
  CHECK_FALSE(load.wait_layer_for(0, 5ms, rig.stream.get()).has_value());

  stand_in::heal();
  CHECK(load.wait_layer(0, rig.stream.get()).ok());
  CHECK((firm.wait().ok() && load.wait().ok()));
  CHECK(more.holds(rig.keys));
  CHECK(rig.cluster.leaks().empty());
}

TEST_CASE("a keeper's pool stays pinned until the copies from it have ended") {
  Kept rig;
  const Load load = rig.load_and_use();
  rig.keeper.kill();
  rig.cluster.advance(100ms);
  CHECK(stand_in::registered_bytes() == 16_MiB);

  stand_in::heal();
  CHECK(load.wait().ok());
  must(cudaStreamSynchronize(rig.stream.get()));
  CHECK(rig.seen.holds(rig.keys));
  rig.cluster.advance(100ms);
  CHECK(stand_in::registered_bytes() == 0);
}

TEST_CASE("staging is pinned only once a GPU's copy uses it") {
  const GpuCase gpu_case;
  const auto keys = chain(1, 2);
  const GpuBlocks blocks(keys, 64_KiB);
  SimCluster cluster(spec_of(64_KiB), Spread::many_hosts);
  cluster.add({.is_keeper = true});
  const Node& engine = cluster.add({.pool_bytes = 0, .staging_bytes = 8_MiB});
  REQUIRE(engine.runtime.prepare_gpu(0).ok());
  CHECK(stand_in::registered_bytes() == 0);

  REQUIRE(engine.cache.save(keys, blocks).wait().ok());
  cluster.advance(1s);
  CHECK(stand_in::registered_bytes() == 8_MiB);
}

TEST_CASE("saves from a GPU that take turns at a keeper on another host share a small staging") {
  const GpuCase gpu_case;
  SimCluster cluster(spec_of(256_KiB), Spread::many_hosts);
  cluster.add({.is_keeper = true});
  const Node& engine = cluster.add({.pool_bytes = 0, .staging_bytes = 2_MiB});
  // Each is longer than the window that the keeper grants to one writer.
  std::deque<GpuBlocks> buffers;
  std::vector<Operation<Report>> saves;
  for (std::uint64_t number = 0; number < 4; ++number) {
    const auto keys = chain(number, 22);
    saves.push_back(
        engine.cache.save(keys, buffers.emplace_back(keys, 256_KiB), {.timeout = 1min}));
  }
  for (const auto& save : saves) CHECK(save.wait().code() == Code::ok);
  CHECK(cluster.leaks().empty());
}

}  // namespace
}  // namespace kvactor::test
