// When bytes land. These cases run on the stand-in and on real GPUs.

#include "tests/cuda/threaded.hpp"

namespace kvactor::test {
namespace {

using enum Code;

/// The stream that the model computes on, and one of the ways to name its work in a call.
class Compute {
 public:
  explicit Compute(std::string way)
      : way_(std::move(way)),
        own_(0, way_ == "blocking stream" ? cudaStreamDefault : cudaStreamNonBlocking) {}

  [[nodiscard]] cudaStream_t stream() const {
    return way_ == "default stream" ? nullptr : own_.get();
  }

  /// Calls `start` with options that wait for the work so far.
  template <class Start>
  auto then(Start start) const {
    if (way_ == "stream") return start({.after = stream()});
    if (way_ != "event") return start({});
    cudaEvent_t event = nullptr;
    must(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    must(cudaEventRecord(event, stream()));
    auto operation = start({.after = event});
    // What becomes of the event after the call must not matter.
    const OwnStream idle;
    must(cudaEventRecord(event, idle.get()));
    must(cudaEventDestroy(event));
    return operation;
  }

 private:
  std::string way_;
  OwnStream own_;
};

TEST_CASE("a copy never races compute") {
  const std::string way = GENERATE("stream", "event", "default stream", "blocking stream");
  const std::size_t block_bytes = GENERATE(4_KiB, 256_KiB);
  CAPTURE(way, block_bytes);
  const Threaded rig(spec_of(block_bytes));
  rig.warm_up();
  const auto keys = chain(1, 1);
  const GpuBlocks computed(keys, block_bytes);
  const GpuBlocks page(1, block_bytes);
  const Compute compute(way);

  // The limits below only give a copy that does not wait the time to go wrong.
  SECTION("a save waits for the kernel that writes its block") {
    const SlowKernel kernel(compute.stream());
    page.copy_from(computed, compute.stream());
    const auto save =
        compute.then([&](const Options& options) { return rig.cache.save(keys, page, options); });
    CHECK_FALSE(save.wait_for(20ms));
    kernel.release();
    REQUIRE(save.wait().code() == ok);
    CHECK(serves(rig.cache, keys));
  }

  SECTION("a load waits for the kernel that reads what it overwrites") {
    const auto next = chain(2, 1);
    REQUIRE(put(rig.cache, next).ok());
    const SlowKernel kernel(compute.stream());
    page.copy_from(computed, compute.stream());
    const auto load = compute.then(
        [&](const Options& options) { return rig.cache.load(next, computed, options); });
    CHECK_FALSE(load.wait_for(20ms));
    kernel.release();
    REQUIRE(load.wait().code() == ok);
    must(cudaStreamSynchronize(compute.stream()));
    CHECK(page.holds(keys));
    CHECK(computed.holds(next));
  }
}

TEST_CASE("there is no late write after a load has been stopped") {
  const std::string stop = GENERATE("deadline", "cancel", "deadline behind a kernel");
  CAPTURE(stop);
  const Threaded rig(spec_of(4_MiB, 32), 128_MiB);
  rig.warm_up();
  const auto keys = chain(1, 16);
  REQUIRE(put(rig.cache, keys).ok());
  const GpuBlocks blocks(16, 4_MiB);
  const GpuBlocks other(1, 4_MiB);
  const Bytes refill(64_MiB, untouched);
  const OwnStream stream;
  const OwnStream reader;

  std::optional<SlowKernel> kernel;
  if (stop == "deadline behind a kernel") kernel.emplace(stream.get());
  const Duration limit = stop == "cancel" ? Duration(2min) : 2ms;
  const Load load = rig.cache.load(keys, blocks, {.timeout = limit, .after = stream.get()});
  if (stop == "cancel") {
    // Chunks are on the GPU once this returns.
    CHECK(load.wait_layer(0, reader.get()).ok());
    load.cancel();
  }
  const Code code = load.wait().code();
  CAPTURE(code);
  CHECK((code == (stop == "cancel" ? cancelled : sdk_timeout) || (code == ok && !kernel)));

  blocks.write(refill);
  kernel.reset();
  must(cudaStreamSynchronize(stream.get()));
  // This goes through the same copy stream, behind anything that is left there.
  REQUIRE(rig.cache.load(chain(1, 1), other).wait().code() == ok);
  CHECK(same_bytes(blocks.read(), refill));
}

TEST_CASE("a layer is in place once it has been waited for") {
  const bool on_stream = GENERATE(false, true);
  constexpr std::uint32_t layers = 4;
  const Threaded rig(spec_of(layers * 2_MiB, layers));
  const auto keys = chain(1, 3);
  REQUIRE(put(rig.cache, keys).ok());
  const GpuBlocks blocks(3, layers * 2_MiB);
  const GpuBlocks seen(3, layers * 2_MiB);
  const OwnStream stream;

  const Load load = rig.cache.load(keys, blocks);
  for (std::uint32_t layer = 0; layer < layers; ++layer) {
    CAPTURE(on_stream, layer);
    REQUIRE((on_stream ? load.wait_layer(layer, stream.get()) : load.wait_layer(layer)).ok());
    seen.copy_from(blocks, stream.get());
    must(cudaStreamSynchronize(stream.get()));
    CHECK(seen.holds_start(keys, (layer + 1) * 2_MiB));
  }
  CHECK(load.wait_layer(layers, stream.get()).code() == invalid_argument);
  CHECK(load.wait().ok());
}

TEST_CASE("a stream that is capturing a graph is refused, and keeps its capture") {
  const Threaded rig(spec_of(4_KiB));
  rig.warm_up();
  const auto keys = chain(1, 1);
  REQUIRE(put(rig.cache, keys).ok());
  const GpuBlocks block(1, 4_KiB);
  const OwnStream stream(0, cudaStreamDefault);

  must(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal));
  const Options captured{.after = stream.get()};
  CHECK(rig.cache.load(keys, block, captured).wait().code() == invalid_argument);
  CHECK(rig.cache.save(chain(2, 1), block, captured).wait().code() == invalid_argument);
  // The default stream would wait for the one that captures.
  CHECK(rig.cache.load(keys, block).wait().code() == invalid_argument);
  CHECK(rig.cache.load(keys, block, {.after = After::nothing()}).wait().code() == ok);
  CHECK(end_capture(stream.get()));
  CHECK(block.holds(keys));
}

}  // namespace
}  // namespace kvactor::test
