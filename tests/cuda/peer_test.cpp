// From another node to a GPU, on real threads.

#include "app/process/scratch_folder.hpp"
#include "tests/cuda/threaded.hpp"

namespace kvactor::test {
namespace {

TEST_CASE("a neighbour's blocks arrive on a GPU, before and after its pool is pinned here") {
  // For the scatter kernel, and for more than one chunk of the copy engines.
  const std::size_t block_bytes = GENERATE(as<std::size_t>(), 3000, 3_MiB);
  const GpuCase gpu_case;
  const app::ScratchFolder folder(std::filesystem::temp_directory_path());
  const Config config{.memory = {.size = 128_MiB},
                      .timeouts = {2min, 2min, 2min, 2min, 2min, 2min},
                      .cluster = {.name = "gpu", .folder = folder.path()}};
  const Result<Runtime> owner = Runtime::start(config);
  const Result<Runtime> reader = Runtime::start(config);
  REQUIRE((owner.ok() && reader.ok()));
  const CacheSpec spec = spec_of(block_bytes, 3);
  const auto keys = chain(1, 4);
  REQUIRE(put(*owner->open(spec), keys).ok());

  const Cache cache = *reader->open(spec);
  for (int round = 0; round < 3; ++round) {
    const GpuBlocks blocks(keys.size(), block_bytes);
    auto load = cache.load(keys, blocks);
    REQUIRE(load.wait_layer(0).ok());
    CHECK(blocks.holds_start(keys, block_bytes / 3));
    REQUIRE(load.wait().ok());
    CHECK(blocks.holds(keys));
    REQUIRE(reader->prepare_gpu(0).ok());
  }
  CHECK(reader->statistics().hits.peer == 12);
}

TEST_CASE("an engine without a pool saves from a GPU at a neighbour, and loads layer by layer") {
  const std::size_t block_bytes = GENERATE(as<std::size_t>(), 3000, 3_MiB);
  const bool is_prepared = GENERATE(false, true);
  const GpuCase gpu_case;
  const app::ScratchFolder folder(std::filesystem::temp_directory_path());
  Config config{.memory = {.size = 128_MiB},
                .timeouts = {2min, 2min, 2min, 2min, 2min, 2min},
                .cluster = {.name = "gpu", .folder = folder.path()}};
  const Result<Runtime> home = Runtime::start(config);
  config.memory.size = 0;
  const Result<Runtime> engine = Runtime::start(config);
  REQUIRE((home.ok() && engine.ok()));
  if (is_prepared) REQUIRE(engine->prepare_gpu(0).ok());
  const CacheSpec spec = spec_of(block_bytes, 3);
  const Cache cache = *engine->open(spec);
  const auto keys = chain(1, 4);
  const GpuBlocks blocks(keys, block_bytes);
  REQUIRE(cache.save(keys, blocks).wait().ok());
  CHECK(serves(*home->open(spec), keys));

  blocks.clear();
  const GpuBlocks seen(keys.size(), block_bytes);
  const OwnStream stream;
  const Load load = cache.load(keys, blocks);
  for (std::uint32_t layer = 0; layer < 3; ++layer) {
    REQUIRE(load.wait_layer(layer, stream.get()).ok());
    seen.copy_from(blocks, stream.get());
    must(cudaStreamSynchronize(stream.get()));
    CHECK(seen.holds_start(keys, (layer + 1) * block_bytes / 3));
  }
  CHECK(load.wait().ok());
}

}  // namespace
}  // namespace kvactor::test
