// When pools are pinned and unpinned, on the stand-in.

#include <sys/wait.h>

#include "app/process/scratch_folder.hpp"
#include "core/devices/gpu.hpp"
#include "tests/cuda/simulated.hpp"
#include "tests/support/exit.hpp"

namespace kvactor::test {
namespace {

using stand_in::registered_bytes;

TEST_CASE("a prepared GPU has nothing left to set up at its first copies") {
  Simulated rig(spec_of(4_KiB), 160_MiB);
  rig.world.freeze("pool_pinner");
  REQUIRE(rig.world.runtime().prepare_gpu(1).ok());
  CHECK(registered_bytes() == 160_MiB);
  CHECK(stand_in::calls_of("cudaHostAlloc") == 2);
  CHECK_FALSE(stand_in::has_context(0));

  rig.world.thaw();
  const GpuBlocks block(chain(1, 1), 4_KiB, 1);
  CHECK(rig.cache.save(chain(1, 1), block).wait().ok());
  CHECK(rig.cache.load(chain(1, 1), block).wait().ok());
  CHECK(rig.world.runtime().prepare_gpu(1).ok());
  CHECK(stand_in::calls_of("cudaHostRegister") == 3);
  CHECK(stand_in::calls_of("cudaHostAlloc") == 2);
}

TEST_CASE("preparing a GPU says why it cannot be used") {
  Simulated rig(spec_of(4_KiB));
  Runtime& runtime = rig.world.runtime();
  SECTION("the driver is too old") {
    stand_in::inject("cudaGetDeviceCount", {.error = cudaErrorInsufficientDriver});
    CHECK(runtime.prepare_gpu(0).code() == Code::unsupported_memory_type);
    CHECK_THAT(runtime.prepare_gpu(0).message(), says("cannot start"));
  }
  SECTION("there is no such GPU") {
    CHECK_THAT(runtime.prepare_gpu(stand_in::gpu_count).message(), says("there is no GPU 3"));
  }
  SECTION("a stream gets no pinned memory") {
    stand_in::inject("cudaHostAlloc", {.error = cudaErrorMemoryAllocation});
    CHECK(runtime.prepare_gpu(0).code() == Code::cuda_host_register_error);
    CHECK(runtime.prepare_gpu(0).ok());
  }
  SECTION("the runtime has shut down") {
    runtime.shutdown();
    CHECK(runtime.prepare_gpu(0).code() == Code::shut_down);
  }
}

TEST_CASE("pinning in the background leaves the driver alone for most of the time") {
  Simulated rig(spec_of(4_KiB), 192_MiB);
  constexpr Duration piece_takes = 2ms;
  const Duration pause = core::pause_after_pinning(piece_takes);
  REQUIRE(pause >= 50 * piece_takes);
  stand_in::on_register([&] { rig.world.skip(piece_takes); });
  const GpuBlocks block(chain(1, 1), 4_KiB);
  REQUIRE(rig.cache.save(chain(1, 1), block).wait().ok());
  rig.world.run_until_idle();

  for (const std::size_t pinned_bytes : {64_MiB, 128_MiB}) {
    rig.world.advance(pause / 2);
    CHECK(registered_bytes() == pinned_bytes);
    rig.world.advance(pause / 2);
    CHECK(registered_bytes() == pinned_bytes + 64_MiB);
  }
}

TEST_CASE("a keeper's pool is pinned once a GPU loads from it, and unpinned when it has gone") {
  const GpuCase gpu_case;
  const app::ScratchFolder folder(std::filesystem::temp_directory_path());
  Config config{.memory = {.size = 0},
                .timeouts = {2min, 2min, 2min, 2min, 2min, 2min},
                .cluster = {.name = "gpu", .folder = folder.path(), .staging = 16_MiB}};
  const Result<Runtime> engine = Runtime::start(config);
  REQUIRE(engine.ok());
  const Cache cache = *engine->open(spec_of(8_MiB));
  const GpuBlocks block(1, 8_MiB);
  config.memory.size = 128_MiB;

  for (const std::uint64_t restart : {1, 2}) {
    const Result<Runtime> keeper = Runtime::start(config);
    REQUIRE(keeper.ok());
    const auto keys = chain(restart, 1);
    REQUIRE(put(*keeper->open(spec_of(8_MiB)), keys).ok());
    REQUIRE(serves(cache, keys));
    REQUIRE(engine->prepare_gpu(0).ok());
    CHECK(registered_bytes() == 0);

    REQUIRE(cache.load(keys, block).wait().ok());
    CHECK(stand_in::wait_until_registered(128_MiB));
    block.clear();
    stand_in::counters() = {};
    REQUIRE(cache.load(keys, block).wait().ok());
    // Through the small buffer it would have taken four.
    CHECK(stand_in::counters().dma_copies == 1);
    CHECK(block.holds(keys));

    keeper->shutdown();
    CHECK(stand_in::wait_until_registered(0));
  }
}

TEST_CASE("an exiting process calls CUDA no more, and takes no queued copy for ended") {
  const pid_t child = fork();
  if (child == 0) {
    Simulated rig(spec_of(4_KiB));
    rig.warm_up();
    const GpuBlocks block(chain(1, 1), 4_KiB);
    const auto save = rig.cache.save(chain(1, 1), block, at_once);
    rig.world.run_until([] { return stand_in::counters().kernel_entries != 0; });
    exit_then([&] {
      const std::size_t calls = stand_in::counters().calls;
      const bool has_failed =
          save.wait().code() == Code::buffers_not_released &&
          rig.cache.save(chain(2, 1), block).wait().code() == Code::cuda_stream_synchronize_error;
      rig.world.runtime().shutdown();
      rig.world.run_until_idle();
      return has_failed && stand_in::counters().calls == calls;
    });
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK((WIFEXITED(status) && WEXITSTATUS(status) == 1));
}

}  // namespace
}  // namespace kvactor::test
