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

}  // namespace
}  // namespace kvactor::test
