// Where bytes land. These cases run on the stand-in and on real GPUs.

#include <deque>
#include <random>

#include "tests/cuda/threaded.hpp"

namespace kvactor::test {
namespace {

using enum Code;

/// Blocks cut into random segments, on the CPU and on every GPU, with guard bytes between them.
class RandomLayout {
 public:
  RandomLayout(std::mt19937_64& random, std::size_t blocks, std::size_t block_bytes) {
    const std::size_t room_bytes = 2 * blocks * block_bytes + 1_MiB;
    host_.assign(room_bytes, untouched);
    for (int gpu = 0; gpu < visible_gpus(); ++gpu) gpus_.emplace_back(room_bytes, gpu);
    std::vector<std::size_t> used(gpus_.size() + 1, 1);
    for (std::size_t block = 0; block < blocks; ++block) {
      std::vector<Segment> segments;
      for (std::size_t at = 0; at < block_bytes; at += segments.back().size_bytes) {
        const std::size_t longest = std::array{40, 3000, 100'000}[random() % 3];
        const std::size_t size_bytes = std::min(block_bytes - at, 1 + random() % longest);
        if (random() % 8 == 0) {
          segments.push_back(Segment::skip(size_bytes));
          continue;
        }
        const std::size_t memory = random() % used.size();
        // Some segments touch the one before, so that they can merge.
        const std::size_t offset = used[memory] + (random() % 3 == 0 ? 0 : random() % 48);
        used[memory] = offset + size_bytes;
        places_.push_back({memory, offset, block * block_bytes + at, size_bytes});
        segments.push_back(memory == 0 ? Segment{&host_[offset], size_bytes}
                                       : Segment{gpus_[memory - 1].data() + offset, size_bytes,
                                                 gpus_[memory - 1].device()});
      }
      buffers_.add_block(segments);
    }
  }

  operator Buffers() const { return buffers_; }

  void write(std::span<const std::byte> blocks) {
    std::ranges::copy(image(0, blocks), host_.begin());
    for (std::size_t gpu = 0; gpu < gpus_.size(); ++gpu) gpus_[gpu].write(image(gpu + 1, blocks));
  }

  [[nodiscard]] bool holds(std::span<const std::byte> blocks) const {
    for (std::size_t gpu = 0; gpu < gpus_.size(); ++gpu) {
      if (!same_bytes(gpus_[gpu].read(), image(gpu + 1, blocks))) return false;
    }
    return same_bytes(host_, image(0, blocks));
  }

  /// What a save stores: zeros for the skipped ranges.
  [[nodiscard]] Bytes stored(std::span<const std::byte> blocks) const {
    Bytes bytes(blocks.size());
    for (const Place& place : places_) {
      std::memcpy(&bytes[place.in_blocks], &blocks[place.in_blocks], place.size_bytes);
    }
    return bytes;
  }

 private:
  struct Place {
    /// 0 is the host, and the GPUs follow.
    std::size_t memory;
    std::size_t in_memory;
    std::size_t in_blocks;
    std::size_t size_bytes;
  };

  [[nodiscard]] Bytes image(std::size_t memory, std::span<const std::byte> blocks) const {
    Bytes bytes(host_.size(), untouched);
    for (const Place& place : places_) {
      if (place.memory != memory) continue;
      std::memcpy(&bytes[place.in_memory], &blocks[place.in_blocks], place.size_bytes);
    }
    return bytes;
  }

  Bytes host_;
  std::deque<GpuMemory> gpus_;
  std::vector<Place> places_;
  Buffers buffers_;
};

TEST_CASE("real models' blocks go from GPU pages to other pages exactly") {
  // Llama-3-8B, Qwen2.5-7B, Llama-3-70B at TP8 and DeepSeek-V3.
  const std::size_t model = GENERATE(0U, 1U, 2U, 3U);
  const std::uint32_t layers = std::array{32U, 28U, 80U, 61U}[model];
  const std::size_t segment_bytes = std::array{64_KiB, 32_KiB, 8_KiB, 72_KiB}[model];
  CAPTURE(layers, segment_bytes);
  const Threaded rig(spec_of(layers * segment_bytes, layers));

  constexpr std::size_t pages = 6;
  constexpr std::size_t guard_bytes = 256;
  const std::size_t layer_bytes = pages * segment_bytes + guard_bytes;
  const GpuMemory memory(guard_bytes + layers * layer_bytes);
  std::vector<Region> regions;
  regions.reserve(layers);
  for (std::size_t layer = 0; layer < layers; ++layer) {
    regions.push_back({memory.data() + guard_bytes + layer * layer_bytes, segment_bytes,
                       segment_bytes, memory.device()});
  }
  const PagedLayout layout(regions, pages);

  const auto keys = chain(1, 3);
  Blocks blocks(keys, layers * segment_bytes);
  const auto image = [&](const std::vector<std::size_t>& ids) {
    Bytes bytes(guard_bytes + layers * layer_bytes, untouched);
    for (std::size_t block = 0; block < ids.size(); ++block) {
      for (std::size_t layer = 0; layer < layers; ++layer) {
        std::memcpy(&bytes[guard_bytes + layer * layer_bytes + ids[block] * segment_bytes],
                    &blocks[block][layer * segment_bytes], segment_bytes);
      }
    }
    return bytes;
  };

  memory.write(image({4, 1, 2}));
  REQUIRE(rig.cache.save(keys, layout.select({4, 1, 2})).wait().code() == ok);
  CHECK(serves(rig.cache, keys));
  memory.clear();
  REQUIRE(rig.cache.load(keys, layout.select({0, 5, 3})).wait().code() == ok);
  CHECK(same_bytes(memory.read(), image({0, 5, 3})));
}

TEST_CASE("random layouts over the CPU and every GPU round-trip exactly") {
  const int seed = GENERATE(range(0, 12));
  CAPTURE(seed);
  std::mt19937_64 random(seed);
  const auto layers = static_cast<std::uint32_t>(1 + random() % 5);
  const std::size_t block_bytes = layers * (1 + random() % 150'000);
  const Threaded rig(spec_of(block_bytes, layers));
  const auto keys = chain(1, 1 + random() % 5);
  Blocks blocks(keys, block_bytes);

  RandomLayout source(random, keys.size(), block_bytes);
  source.write(blocks.all());
  REQUIRE(rig.cache.save(keys, source).wait().code() == ok);
  CHECK(source.holds(blocks.all()));

  const Bytes stored = source.stored(blocks.all());
  REQUIRE(rig.cache.load(keys, blocks).wait().code() == ok);
  CHECK(same_bytes(blocks.all(), stored));
  const RandomLayout target(random, keys.size(), block_bytes);
  REQUIRE(rig.cache.load(keys, target).wait().code() == ok);
  CHECK(target.holds(stored));
}

TEST_CASE("runs that cross from one pinned piece of the pool to the next are exact") {
  const Threaded rig(spec_of(24_MiB), 128_MiB);
  rig.warm_up();
  const auto keys = chain(1, 3);
  const GpuBlocks blocks(keys, 24_MiB);
  REQUIRE(rig.cache.save(keys, blocks).wait().code() == ok);
  blocks.clear();
  REQUIRE(rig.cache.load(keys, blocks).wait().code() == ok);
  CHECK(blocks.holds(keys));
}

TEST_CASE("a write session takes its blocks from a GPU in several writes") {
  const Threaded rig(spec_of(40_KiB));
  const auto keys = chain(1, 4);
  const GpuBlocks blocks(keys, 40_KiB);
  const WriteSession session = *rig.cache.begin_write(keys, 1h).wait();
  CHECK(rig.cache.write(session, blocks, {.skip = Mask::first(2)}).wait().ok());
  const Mask last_two(std::vector{false, false, true, true});
  CHECK(rig.cache.write(session, blocks, {.skip = last_two}).wait().ok());
  CHECK(prefix(rig.cache, keys) == 0);
  CHECK(rig.cache.finish_write(session).wait()->codes == Codes(4, ok));
  CHECK(serves(rig.cache, keys));
}

TEST_CASE("a pointer that is not what its segment claims is refused") {
  const Threaded rig(spec_of(4_KiB));
  rig.warm_up();
  REQUIRE(put(rig.cache, chain(1, 1)).ok());
  const GpuMemory gpu(4_KiB);
  Bytes host(4_KiB, untouched);

  std::vector<Segment> wrong{{host.data(), 4_KiB, Device::gpu(0)},
                             {gpu.data(), 4_KiB, Device::cpu()},
                             {gpu.data(), 4_KiB, Device::gpu(1)},
                             {gpu.data(), 4_KiB, Device::gpu(1000)}};
  for (const Segment& segment : wrong) {
    CAPTURE(segment.data == host.data(), segment.device.index);
    const Buffers buffers = Buffers().add_block({segment});
    CHECK(rig.cache.load(chain(1, 1), buffers).wait().code() == invalid_address);
    CHECK(rig.cache.save(chain(2, 1), buffers).wait().code() == invalid_address);
  }
  CHECK(all_are(host, untouched));
  CHECK(gpu.is_untouched());
  CHECK(prefix(rig.cache, chain(2, 1)) == 0);
}

}  // namespace
}  // namespace kvactor::test
