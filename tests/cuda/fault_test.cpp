// Errors, hangs and deadlines, on the stand-in and in virtual time.

#include "tests/cuda/simulated.hpp"

namespace kvactor::test {
namespace {

using enum Code;
using stand_in::always;
using stand_in::inject;

TEST_CASE("each CUDA failure has its code, and the next call works") {
  const auto [call, code] = GENERATE(table<std::string, Code>({
      {"cudaMemcpyBatchAsync", cuda_memcpy_error},
      {"cudaLaunchKernel", cuda_memcpy_error},
      {"cudaHostGetDevicePointer", cuda_memcpy_error},
      {"cudaStreamCreateWithPriority", cuda_stream_create_error},
      {"cudaStreamCreateWithFlags", cuda_stream_create_error},
      {"cudaStreamWaitEvent", cuda_stream_synchronize_error},
      {"cudaEventCreateWithFlags", cuda_stream_synchronize_error},
      {"cudaStreamDestroy", cuda_stream_destroy_error},
      {"cudaHostAlloc", cuda_host_register_error},
  }));
  if (call == "cudaMemcpyBatchAsync" && CUDART_VERSION < 12080) return;
  const bool is_load = GENERATE(false, true);
  INFO(call << (is_load ? " in a load" : " in a save"));
  Simulated rig(spec_of(129_KiB));
  const Warnings warnings;
  REQUIRE(put(rig.cache, chain(1, 1)).ok());
  const GpuMemory memory(1_MiB);
  const Buffers block = spread(memory, {64_KiB, 64_KiB, 1_KiB});
  cudaEvent_t event = nullptr;
  must(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));

  inject(call, {.error = cudaErrorMemoryAllocation, .times = always});
  const Options options{.after = event};
  const Result<Report> failed = is_load ? rig.cache.load(chain(1, 1), block, options).wait()
                                        : rig.cache.save(chain(2, 1), block, options).wait();
  CHECK(failed.code() == code);
  CHECK(prefix(rig.cache, chain(2, 1)) == 0);
  CHECK(rig.world.leaks().empty());

  inject(call, {});
  CHECK(rig.cache.load(chain(1, 1), block, options).wait().code() == ok);
  CHECK(rig.cache.save(chain(2, 1), block, options).wait()->codes == Codes{ok});
  Blocks copy(1, 129_KiB);
  CHECK(rig.cache.load(chain(2, 1), copy).wait().ok());
  CHECK(copy.holds(chain(1, 1)));
  must(cudaEventDestroy(event));
}

TEST_CASE("a chunk that fails half queued is waited for") {
  const std::string call = GENERATE("cudaLaunchKernel", "cudaEventRecord");
  Simulated rig(spec_of(65_KiB));
  rig.warm_up();
  REQUIRE(put(rig.cache, chain(1, 1)).ok());
  const GpuMemory memory(1_MiB);

  inject(call, {.error = cudaErrorMemoryAllocation});
  stand_in::hang(0);
  const Load load = rig.cache.load(chain(1, 1), spread(memory, {64_KiB, 1_KiB}), at_once);
  CHECK_FALSE(load.wait_for(100ms));
  stand_in::heal();
  CHECK(load.wait().code() == cuda_memcpy_error);
  memory.clear();
  stand_in::catch_up();
  CHECK(memory.is_untouched());
}

TEST_CASE("after a fatal error GPU calls fail at once, and CPU calls go on") {
  const bool is_load = GENERATE(false, true);
  const bool is_copying = GENERATE(false, true);
  Simulated rig(spec_of(4_KiB));
  const Warnings warnings;
  rig.warm_up();
  REQUIRE(put(rig.cache, chain(1, 1)).ok());
  const GpuBlocks block(1, 4_KiB);

  stand_in::hang(0);
  const Options options = is_copying ? at_once : Options();
  const Operation<Report> caught = is_load ? rig.cache.load(chain(1, 1), block, options)
                                           : rig.cache.save(chain(2, 1), block, options);
  rig.world.advance(1ms);
  stand_in::crash(cudaErrorIllegalAddress);
  CHECK(caught.wait().code() == cuda_stream_synchronize_error);
  CHECK(rig.world.leaks().empty());

  const std::size_t calls = stand_in::counters().calls;
  const Load refused = rig.cache.load(chain(1, 1), block);
  CHECK(refused.ready());
  CHECK(refused.wait().code() == cuda_stream_synchronize_error);
  CHECK(rig.cache.save(chain(2, 1), block).wait().code() == cuda_stream_synchronize_error);
  CHECK(put(rig.cache, chain(2, 1))->codes == Codes{ok});
  CHECK(serves(rig.cache, chain(2, 1)));
  CHECK(stand_in::counters().calls == calls);
  CHECK(warnings.lines() == 1);
}

TEST_CASE("a fatal error of the caller's own is found by the next call") {
  Simulated rig(spec_of(4_KiB));
  const Warnings warnings;
  rig.warm_up();
  const GpuBlocks block(1, 4_KiB);
  const cudaError_t error = GENERATE(cudaErrorAssert, cudaErrorMpsClientTerminated);
  const bool cpu_goes_first = GENERATE(false, true);
  stand_in::crash(error);
  if (cpu_goes_first) CHECK(put(rig.cache, chain(1, 1)).ok());
  CHECK(rig.cache.save(chain(2, 1), block).wait().code() == cuda_stream_synchronize_error);
  CHECK(put(rig.cache, chain(3, 1)).ok());
}

TEST_CASE("without a driver only GPU memory is refused") {
  Simulated rig(spec_of(4_KiB));
  inject("cudaGetDeviceCount", {.error = cudaErrorInsufficientDriver, .times = always});
  Bytes bytes(4_KiB);
  const auto saved =
      rig.cache.save(chain(1, 1), Buffers::contiguous(bytes.data(), 1, 4_KiB, Device::gpu(0)))
          .wait();
  CHECK(saved.code() == unsupported_memory_type);
  CHECK_THAT(saved.message(), says("cannot start"));
  CHECK(put(rig.cache, chain(1, 1)).ok());
  CHECK(serves(rig.cache, chain(1, 1)));
  CHECK(stand_in::counters().calls == 1);
}

TEST_CASE("a stopped operation completes only after its chunks, so there is no late write") {
  const Code reason = GENERATE(sdk_timeout, cancelled);
  const bool is_load = GENERATE(false, true);
  CAPTURE(reason, is_load);
  Simulated rig(spec_of(1_MiB), 32_MiB);
  const Warnings warnings;
  // An unpinned pool has small chunks, so that more are left than the GPU holds.
  inject("cudaHostRegister", {.error = cudaErrorMemoryAllocation});
  const GpuBlocks blocks(12, 1_MiB);
  REQUIRE(put(rig.cache, chain(1, 12)).ok());

  stand_in::hang(0);
  const Options soon{.timeout = 10ms, .after = After::nothing()};
  const Operation<Report> operation = is_load ? rig.cache.load(chain(1, 12), blocks, soon)
                                              : rig.cache.save(chain(2, 12), blocks, soon);
  rig.world.advance(1ms);
  CHECK(stand_in::counters().most_events_queued == 4);
  if (reason == cancelled) operation.cancel();
  CHECK_FALSE(operation.wait_for(500ms));
  CHECK_THAT(rig.world.leaks(), says("1 leases"));

  const std::size_t copies = stand_in::counters().dma_copies;
  stand_in::heal();
  CHECK(operation.wait().code() == reason);
  blocks.clear();
  rig.world.advance(1s);
  stand_in::catch_up();
  CHECK(blocks.is_untouched());
  CHECK(stand_in::counters().dma_copies == copies);
  CHECK(prefix(rig.cache, chain(2, 12)) == 0);
  CHECK(rig.world.leaks().empty());
}

TEST_CASE("a caller's stream that never finishes gives a plain timeout, and holds up nobody") {
  const bool is_load = GENERATE(false, true);
  Simulated rig(spec_of(4_KiB));
  rig.warm_up();
  const auto keys = chain(1, 1);
  REQUIRE(put(rig.cache, keys).ok());
  const GpuBlocks block(1, 4_KiB);
  const GpuBlocks other(1, 4_KiB);
  const OwnStream stream;
  const SlowKernel kernel(stream.get());

  const Duration start = rig.world.elapsed();
  const Options soon{.timeout = 50ms, .after = stream.get()};
  const Operation<Report> stuck =
      is_load ? rig.cache.load(keys, block, soon) : rig.cache.save(chain(2, 1), block, soon);
  CHECK(rig.cache.load(keys, other).wait().ok());
  CHECK(rig.cache.save(chain(3, 1), other).wait().ok());
  CHECK_FALSE(stuck.ready());
  CHECK(stuck.wait().code() == sdk_timeout);
  CHECK(rig.world.elapsed() - start == 50ms);

  // Nobody polls for it any longer.
  rig.world.advance(10ms);
  CHECK(rig.world.leaks().empty());
  const std::size_t calls = stand_in::counters().calls;
  rig.world.advance(1min);
  CHECK(stand_in::counters().calls == calls);

  kernel.release();
  stand_in::catch_up();
  CHECK(block.is_untouched());
}

TEST_CASE("a hung GPU keeps only the buffers that it had, and can heal") {
  Simulated rig(spec_of(4_KiB));
  rig.warm_up();
  const auto keys = chain(1, 1);
  REQUIRE(put(rig.cache, keys).ok());
  const GpuBlocks first(1, 4_KiB);
  const GpuBlocks second(1, 4_KiB);
  const GpuBlocks elsewhere(1, 4_KiB, 1);
  const Options soon{.timeout = 10ms, .after = After::nothing()};

  stand_in::hang(0);
  CHECK(rig.cache.load(keys, first, soon).wait().code() == buffers_not_released);
  const Duration start = rig.world.elapsed();
  CHECK(rig.cache.load(keys, second, soon).wait().code() == sdk_timeout);
  CHECK(rig.world.elapsed() - start == 10ms);
  CHECK(rig.cache.load(keys, elsewhere, soon).wait().code() == ok);
  CHECK(serves(rig.cache, keys));
  CHECK_THAT(rig.world.leaks(), says("1 leases"));

  stand_in::heal();
  rig.world.advance(10ms);
  stand_in::catch_up();
  CHECK(rig.world.leaks().empty());
  CHECK(second.is_untouched());
  CHECK(rig.cache.load(keys, second, soon).wait().code() == ok);
  CHECK(second.holds(keys));
}

TEST_CASE("operations that time out behind a hung GPU do not use up the runtime's limits") {
  Simulated rig(spec_of(4_KiB));
  rig.warm_up();
  const auto keys = chain(1, 1);
  REQUIRE(put(rig.cache, keys).ok());
  const GpuBlocks block(1, 4_KiB);
  const Options soon{.timeout = 1ms, .after = After::nothing()};

  stand_in::hang(0);
  REQUIRE(rig.cache.load(keys, block, soon).wait().code() == buffers_not_released);
  for (int i = 0; i < 5000; ++i)
    REQUIRE(rig.cache.load(keys, block, soon).wait().code() == sdk_timeout);
  CHECK(serves(rig.cache, keys));

  stand_in::heal();
  rig.world.advance(10ms);
  CHECK(rig.world.leaks().empty());
}

TEST_CASE("shutdown does not wait for ever for a driver that will not unpin the pool") {
  Simulated rig(spec_of(4_KiB));
  rig.warm_up();
  rig.world.freeze("pool_pinner");
  const Duration start = rig.world.elapsed();
  rig.world.runtime().shutdown();
  CHECK(rig.world.elapsed() - start == 2s);
  CHECK(stand_in::calls_of("cudaHostUnregister") == 0);
}

TEST_CASE("a load that fails or is late never leaves a stream waiting") {
  const Code code = GENERATE(miss, sdk_timeout, cuda_memcpy_error, cancelled);
  CAPTURE(code);
  Simulated rig(spec_of(8_KiB, 2));
  rig.warm_up();
  const auto keys = chain(1, 1);
  if (code != miss) REQUIRE(put(rig.cache, keys).ok());
  const GpuBlocks block(1, 8_KiB);
  const OwnStream stream;

  if (code == sdk_timeout) rig.world.freeze("gpu_stream");
  if (code == cuda_memcpy_error) inject("cudaLaunchKernel", {.error = cudaErrorMemoryAllocation});
  const Load load = rig.cache.load(keys, block, {.timeout = 10ms});
  if (code == cancelled) load.cancel();
  CHECK(load.wait_layer(0, stream.get()).code() == code);
  CHECK(load.wait_layer(1, stream.get()).code() == code);
  CHECK(cudaStreamQuery(stream.get()) == cudaSuccess);
  CHECK(load.wait().code() == code);
}

TEST_CASE("a stream waits for a layer without the host waiting") {
  Simulated rig(spec_of(8_KiB, 2));
  rig.warm_up();
  const auto keys = chain(1, 2);
  REQUIRE(put(rig.cache, keys).ok());
  const GpuBlocks blocks(2, 8_KiB);
  const GpuBlocks seen(2, 8_KiB);
  const OwnStream stream;
  const OwnStream capturing;

  stand_in::hang(0);
  const Load load = rig.cache.load(keys, blocks, at_once);
  REQUIRE(load.wait_layer(1, stream.get()).ok());
  CHECK_FALSE(load.ready());
  must(cudaStreamBeginCapture(capturing.get(), cudaStreamCaptureModeGlobal));
  CHECK(load.wait_layer(1, capturing.get()).code() == invalid_argument);
  CHECK(end_capture(capturing.get()));

  stand_in::heal();
  seen.copy_from(blocks, stream.get());
  must(cudaStreamSynchronize(stream.get()));
  CHECK(seen.holds(keys));
  CHECK(load.wait().ok());
}

}  // namespace
}  // namespace kvactor::test
