// When pools are pinned and unpinned, on the stand-in.

#include <sys/wait.h>

#include "core/devices/gpu.hpp"
#include "tests/cuda/one_host.hpp"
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

TEST_CASE("a prepared engine copies straight to and from its keeper's pool") {
  const GpuCase gpu_case;
  const OneHost host;
  const Runtime keeper = host.keeper(128_MiB);
  const Runtime engine = host.engine();
  REQUIRE(engine.prepare_gpu(0).ok());
  CHECK(registered_bytes() == 128_MiB);

  const Cache cache = *engine.open(spec_of(8_MiB));
  const auto keys = chain(1, 1);
  const GpuBlocks block(keys, 8_MiB);
  stand_in::counters() = {};
  REQUIRE(cache.save(keys, block).wait().ok());
  block.clear();
  REQUIRE(cache.load(keys, block).wait().ok());
  // Through the small buffer each would have taken four.
  CHECK(stand_in::counters().dma_copies == 2);
  CHECK(block.holds(keys));
  CHECK(registered_bytes() == 128_MiB);
}

TEST_CASE("an idle engine unpins a keeper that has gone, and pins its successor") {
  const bool engine_leads = GENERATE(false, true);
  const GpuCase gpu_case;
  const OneHost host;
  Runtime keeper = engine_leads ? Runtime() : host.keeper(32_MiB);
  const Runtime engine = host.engine();
  REQUIRE(engine.prepare_gpu(0).ok());
  const Cache cache = *engine.open(spec_of(64_KiB));

  for (const std::uint64_t restart : {1, 2}) {
    keeper = {};
    CHECK(stand_in::wait_until_registered(0));
    keeper = host.keeper(80_MiB);
    CHECK(stand_in::wait_until_registered(80_MiB));
    const auto keys = chain(restart, 2);
    const GpuBlocks blocks(keys, 64_KiB);
    REQUIRE(cache.save(keys, blocks).wait().ok());
    blocks.clear();
    REQUIRE(cache.load(keys, blocks).wait().ok());
    CHECK(blocks.holds(keys));
  }
}

TEST_CASE(
    "an engine with a pool pins a keeper's ahead, and another engine's once it loads from it") {
  const GpuCase gpu_case;
  const OneHost host;
  const Runtime keeper = host.keeper(32_MiB);
  const Runtime other = host.engine(16_MiB);
  const Runtime engine = host.engine(8_MiB);
  REQUIRE(engine.prepare_gpu(0).ok());
  CHECK(registered_bytes() == 8_MiB + 32_MiB);

  const auto keys = chain(1, 1);
  REQUIRE(put(*other.open(spec_of(64_KiB)), keys).ok());
  const GpuBlocks block(1, 64_KiB);
  REQUIRE(engine.open(spec_of(64_KiB))->load(keys, block).wait().ok());
  CHECK(block.holds(keys));
  CHECK(stand_in::wait_until_registered(8_MiB + 32_MiB + 16_MiB));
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
