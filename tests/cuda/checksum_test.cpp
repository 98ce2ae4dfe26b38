// The checksum kernel. These cases run on the stand-in and on real GPUs.

#include "cuda/checksum_stream.hpp"
#include "tests/cuda/crc32c.hpp"
#include "tests/cuda/device.hpp"

namespace kvactor::test {
namespace {

constexpr std::size_t piece_bytes = core::PartDescriptor::piece_bytes;

/// Parts in GPU memory, each at a multiple of 4, with their checksums.
class PartsOnGpu {
 public:
  explicit PartsOnGpu(const std::vector<std::size_t>& sizes) {
    for (const std::size_t size_bytes : sizes) {
      parts.push_back({.offset = bytes.size(), .descriptor = {.size_bytes = size_bytes}});
      bytes.resize(bytes.size() + core::round_up(size_bytes, 4));
    }
    fill(bytes, {1, 2});
    for (core::FilePart& part : parts) {
      for (std::size_t at = 0; at < part.descriptor.size_bytes; at += piece_bytes) {
        const std::size_t size_bytes = std::min(piece_bytes, part.descriptor.size_bytes - at);
        part.descriptor.checksums.push_back(plain_crc32c({&bytes[part.offset + at], size_bytes}));
      }
    }
  }

  /// The parts that fail.
  [[nodiscard]] std::vector<std::size_t> check() const {
    const GpuMemory memory(bytes.size());
    memory.write(bytes);
    std::vector<std::byte*> addresses(parts.size());
    for (std::size_t i = 0; i < parts.size(); ++i) addresses[i] = memory.data() + parts[i].offset;
    cuda::ChecksumStream stream;
    must(stream.set_up());
    must(stream.check(parts, addresses));
    stream.tear_down();
    std::vector<std::size_t> failed;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (addresses[i] == nullptr) failed.push_back(i);
    }
    return failed;
  }

  Bytes bytes;
  std::vector<core::FilePart> parts;
};

TEST_CASE("the kernel gives the standard check value of CRC32C") {
  const GpuCase gpu_case;
  PartsOnGpu gpu({9});
  std::memcpy(gpu.bytes.data(), "123456789", 9);
  REQUIRE(plain_crc32c(std::span(gpu.bytes).first(9)) == 0xE3069283);
  gpu.parts[0].descriptor.checksums = {0xE3069283};
  CHECK(gpu.check().empty());
  gpu.parts[0].descriptor.checksums = {0xE3069282};
  CHECK(gpu.check().size() == 1);
}

TEST_CASE("the kernel agrees with a plain CRC32C at every size, over more than one table") {
  const GpuCase gpu_case;
  std::vector<std::size_t> sizes;
  for (std::size_t size_bytes = 1; size_bytes <= 4200; ++size_bytes) sizes.push_back(size_bytes);
  for (std::size_t more = 0; more < 10; ++more) sizes.push_back(piece_bytes - 5 + more);
  sizes.push_back(1_MiB + 4099);
  CHECK(PartsOnGpu(sizes).check().empty());
}

TEST_CASE("a flipped bit fails its part and no other") {
  const GpuCase gpu_case;
  constexpr std::size_t size_bytes = 2 * piece_bytes + 1001;
  const std::size_t at = GENERATE_COPY(as<std::size_t>(), 0, 3, 127, 128, piece_bytes - 1,
                                       piece_bytes, size_bytes - 2, size_bytes - 1);
  PartsOnGpu gpu({size_bytes, size_bytes, size_bytes});
  gpu.bytes[gpu.parts[1].offset + at] ^= std::byte{0x10};
  // What follows a part is not the part's.
  gpu.bytes[gpu.parts[2].offset + size_bytes] ^= std::byte{0x10};
  CHECK(gpu.check() == std::vector<std::size_t>{1});
}

}  // namespace
}  // namespace kvactor::test
