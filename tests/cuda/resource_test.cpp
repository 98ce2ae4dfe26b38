// What the runtime uses of CUDA and what it leaves alone, on the stand-in and in virtual time.

#include "tests/cuda/simulated.hpp"

namespace kvactor::test {
namespace {

using enum Code;
using stand_in::always;
using stand_in::calls_of;
using stand_in::counters;
using stand_in::inject;

/// Whether a block gets to these segments and back.
bool passes_through(const Cache& cache, const Buffers& block) {
  Blocks copy(1, block_bytes_of(cache));
  return put(cache, chain(1, 1)).ok() && cache.load(chain(1, 1), block).wait().ok() &&
         cache.save(chain(2, 1), block).wait().ok() && cache.load(chain(2, 1), copy).wait().ok() &&
         copy.holds(chain(1, 1));
}

TEST_CASE("CUDA is not started until a GPU is named") {
  Simulated rig(spec_of(4_KiB));
  CHECK(put(rig.cache, chain(1, 2)).ok());
  CHECK(serves(rig.cache, chain(1, 2)));
  rig.world.runtime().shutdown();
  CHECK(counters().calls == 0);
}

TEST_CASE("other GPUs and the thread's current context are left alone") {
  const std::optional<int> current = GENERATE(std::optional<int>(), std::optional(2));
  Simulated rig(spec_of(4_KiB));
  const GpuBlocks block(1, 4_KiB, 1);
  stand_in::current_gpu() = current;
  CHECK(passes_through(rig.cache, block));
  rig.world.runtime().shutdown();
  rig.world.run_until_idle();
  CHECK(stand_in::current_gpu() == current);
  CHECK_FALSE(stand_in::has_context(0));
  CHECK_FALSE(stand_in::has_context(2));
  must(cudaSetDevice(1));
}

TEST_CASE("a stream of any GPU of the buffers is waited for, and another GPU's is refused") {
  const int gpu = GENERATE(0, 1, 2);
  Simulated rig(spec_of(8_KiB));
  const GpuMemory first(4_KiB, 0);
  const GpuMemory second(4_KiB, 1);
  const Buffers block = Buffers().add_block(
      {{first.data(), 4_KiB, first.device()}, {second.data(), 4_KiB, second.device()}});
  const OwnStream stream(gpu);
  const SlowKernel kernel(stream.get());
  const auto save = rig.cache.save(chain(1, 1), block, {.after = stream.get()});
  CHECK(save.wait_for(100ms) == (gpu == 2));
  kernel.release();
  CHECK(save.wait().code() == (gpu == 2 ? invalid_argument : ok));
}

TEST_CASE("CPU buffers wait for a stream that is given, and for no other") {
  Simulated rig(spec_of(4_KiB));
  Blocks block(1, 4_KiB);
  const OwnStream stream(1, cudaStreamDefault);
  const SlowKernel kernel(stream.get());
  const auto save = rig.cache.save(chain(1, 1), block, {.after = stream.get()});
  CHECK(put(rig.cache, chain(2, 1)).ok());
  CHECK_FALSE(save.wait_for(100ms));
  kernel.release();
  CHECK(save.wait().code() == ok);
  CHECK_FALSE(stand_in::has_context(0));
}

TEST_CASE("pool memory that cannot be pinned goes through a small buffer, which is said once") {
  const int pinned_pieces = GENERATE(0, 1);
  Simulated rig(spec_of(24_MiB), 128_MiB);
  const Warnings warnings;
  const auto keys = chain(1, 3);
  const GpuBlocks blocks(keys, 24_MiB);

  inject("cudaHostRegister",
         {.error = cudaErrorMemoryAllocation, .after = pinned_pieces, .times = always});
  // The pinning is over before the first copy.
  rig.world.freeze("gpu_stream");
  const auto save = rig.cache.save(keys, blocks);
  rig.world.run_until_idle();
  rig.world.thaw();
  REQUIRE(save.wait().code() == ok);
  blocks.clear();
  REQUIRE(rig.cache.load(keys, blocks).wait().code() == ok);
  CHECK(blocks.holds(keys));
  CHECK(counters().most_events_queued == 4);
  CHECK(warnings.lines() == 1);
  CHECK_THAT(warnings.text(), says("could be pinned"));
}

TEST_CASE("small segments are exact while the pool is still being pinned") {
  Simulated rig(spec_of(64_KiB));
  rig.world.freeze("pool_pinner");
  const GpuMemory memory(1_MiB);
  CHECK(passes_through(rig.cache, spread(memory, std::vector<std::size_t>(64, 1_KiB), 3)));
  CHECK(counters().kernel_entries == 128);
}

TEST_CASE("segments go by DMA or through the kernel by their size after merging") {
  const auto [segment_bytes, gap_bytes, dma_copies, kernel_entries] =
      GENERATE(table<std::size_t, std::size_t, std::size_t, std::size_t>({
          {32_KiB, 16, 4, 0},
          {8_KiB, 16, 0, 16},
          {8_KiB, 0, 1, 0},
          // More than the kernel's table holds.
          {4, 1, 16'384, 16'384},
      }));
  Simulated rig(spec_of(128_KiB));
  rig.warm_up();
  const GpuMemory memory(1_MiB);
  const std::vector<std::size_t> sizes(128_KiB / segment_bytes, segment_bytes);
  CHECK(passes_through(rig.cache, spread(memory, sizes, gap_bytes)));
  CHECK(counters().dma_copies == 2 * dma_copies);
  CHECK(counters().kernel_entries == 2 * kernel_entries);
}

TEST_CASE("segments that touch do not merge across allocations") {
  Simulated rig(spec_of(128_KiB));
  rig.warm_up();
  const GpuMemory memory(128_KiB);
  stand_in::split_allocation(memory.data() + 64_KiB);
  CHECK(passes_through(rig.cache, spread(memory, std::vector<std::size_t>(4, 32_KiB), 0)));
  CHECK(counters().dma_copies == 4);
}

TEST_CASE("a driver without the batch call gets a call for each segment") {
  const cudaError_t error = GENERATE(cudaErrorNotSupported, cudaErrorCallRequiresNewerDriver);
  Simulated rig(spec_of(128_KiB));
  inject("cudaMemcpyBatchAsync", {.error = error, .times = always});
  const GpuMemory memory(1_MiB);
  const Buffers block = spread(memory, {64_KiB, 64_KiB});
  CHECK(passes_through(rig.cache, block));
  CHECK(rig.cache.load(chain(1, 1), block).wait().ok());
  CHECK(calls_of("cudaMemcpyAsync") == 6);
  CHECK(calls_of("cudaMemcpyBatchAsync") <= 2);
}

TEST_CASE("a GPU that cannot use the host's addresses gets no batch call") {
  Simulated rig(spec_of(130_KiB));
  stand_in::refuse_host_addresses();
  rig.warm_up();
  const GpuMemory memory(1_MiB);
  CHECK(passes_through(rig.cache, spread(memory, {64_KiB, 64_KiB, 2_KiB})));
  CHECK(calls_of("cudaMemcpyBatchAsync") == 0);
}

TEST_CASE("a GPU that the kernel was not built for gets everything by DMA") {
  Simulated rig(spec_of(2_KiB));
  inject("cudaFuncGetAttributes", {.error = cudaErrorNoKernelImageForDevice, .times = always});
  const GpuMemory memory(1_MiB);
  CHECK(passes_through(rig.cache, spread(memory, {1_KiB, 1_KiB})));
  CHECK(calls_of("cudaLaunchKernel") == 0);
}

TEST_CASE("another thread's capture survives a runtime's whole life") {
  Simulated rig(spec_of(4_KiB));
  const GpuBlocks block(1, 4_KiB);
  const auto work = [&] {
    CHECK(passes_through(rig.cache, block));
    rig.world.runtime().shutdown();
    rig.world.run_until_idle();
  };
  CHECK(spares_capture(work));

  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  must(cudaThreadExchangeStreamCaptureMode(&mode));
  CHECK(mode == cudaStreamCaptureModeGlobal);
}

TEST_CASE("an idle runtime runs no actor and makes no CUDA call") {
  Simulated rig(spec_of(4_KiB));
  rig.warm_up();
  rig.world.advance(10s);
  const std::uint64_t history = rig.world.history();
  rig.world.advance(1h);
  CHECK(rig.world.history() == history);
  CHECK(counters().calls == 0);
}

TEST_CASE("a shutdown after any message gives everything back, though handles live on") {
  for (int steps = 0;; ++steps) {
    CAPTURE(steps);
    Simulated rig(spec_of(4_KiB, 2));
    REQUIRE(put(rig.cache, chain(1, 1)).ok());
    auto block = std::make_unique<GpuBlocks>(1, 4_KiB);
    const Load load = rig.cache.load(chain(1, 1), *block);
    for (int step = 0; step < steps; ++step) {
      if (!rig.world.step()) rig.world.skip(100us);
    }
    rig.world.runtime().shutdown();
    const Code code = load.wait().code();
    block = nullptr;
    rig.world.run_until_idle();
    CHECK(platform::end_case().empty());
    if (code == ok) break;
    REQUIRE(code == shut_down);
  }
}

}  // namespace
}  // namespace kvactor::test
