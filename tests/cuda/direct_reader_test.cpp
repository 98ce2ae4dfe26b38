// Reading a real file into staging, on the stand-ins for CUDA and cuFile.

#include <cerrno>

#include "backends/memory/shared_memory.hpp"
#include "cuda/gpus.hpp"
#include "tests/cuda/crc32c.hpp"
#include "tests/cuda/simulated.hpp"
#include "tests/cuda/stand_in/cufile.hpp"

namespace kvactor::test {
namespace {

using core::FilePart;
using stand_in::cufile;
using stand_in::inject;
using Sizes = std::vector<std::size_t>;

/// Two readers of GPU 1, and a file with three neighbouring parts and one apart, which ends it.
struct Reading {
  Reading() {
    std::FILE* file = std::tmpfile();
    const std::shared_ptr<const int> descriptor(new int(fileno(file)), [file](const int* number) {
      (void)std::fclose(file);
      delete number;
    });
    fill(bytes, {3, 4});
    REQUIRE(pwrite(*descriptor, bytes.data(), bytes.size(), 0) == std::ssize(bytes));
    for (const auto& [offset, size_bytes] : std::vector<std::pair<std::size_t, std::size_t>>{
             {4_KiB, 4_KiB}, {8_KiB, 128_KiB + 1}, {140_KiB, 60_KiB}, {256_KiB, 5000}}) {
      FilePart& part = parts.emplace_back(FilePart{descriptor, offset, {.size_bytes = size_bytes}});
      for (std::size_t at = 0; at < size_bytes; at += core::PartDescriptor::piece_bytes) {
        const std::size_t piece_bytes =
            std::min(core::PartDescriptor::piece_bytes, size_bytes - at);
        part.descriptor.checksums.push_back(plain_crc32c({&bytes[offset + at], piece_bytes}));
      }
    }
    REQUIRE(gpus->use(1).ok());
    readers = gpus->open_direct_readers(1, {2, 1_MiB, 128_KiB});
  }

  /// For each part '+' if it arrived with the file's bytes, '-' if it was refused, or else '?'.
  std::string read(std::size_t reader = 0) {
    const core::Staged staged = readers[reader]->read(parts, reader * 512_KiB);
    if (staged.code != Code::ok) return "failed";
    must(cudaSetDevice(1));
    std::string found;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      Bytes arrived(parts[i].descriptor.size_bytes);
      if (staged.parts[i] == nullptr) {
        found += '-';
        continue;
      }
      must(cudaMemcpy(arrived.data(), staged.parts[i], arrived.size(), cudaMemcpyDeviceToHost));
      found += same_bytes(arrived, {&bytes[parts[i].offset], arrived.size()}) ? '+' : '?';
    }
    return found;
  }

  GpuCase gpu_case;
  Bytes bytes = Bytes(256_KiB + 5000);
  std::vector<FilePart> parts;
  std::shared_ptr<core::Gpus> gpus = cuda::make_gpus(*backends::map_shared_memory(1_MiB));
  std::vector<std::unique_ptr<core::DirectReader>> readers;
};

TEST_CASE("neighbouring parts are read together, in requests no larger than the limit") {
  Reading rig;
  CHECK(cufile().loads == 0);
  CHECK_FALSE(stand_in::has_context(1));
  CHECK(rig.read() == "++++");
  CHECK(cufile().reads == Sizes{128_KiB, 68_KiB, 8_KiB});
  CHECK_FALSE(stand_in::has_context(0));
}

TEST_CASE("readers share a file's registration, and let go of the file when they rest") {
  Reading rig;
  for (const std::size_t reader : {0, 1, 0}) CHECK(rig.read(reader) == "++++");
  CHECK(cufile().registrations == 1);
  const std::weak_ptr<const int> descriptor = rig.parts[0].file;
  rig.parts.clear();
  rig.readers[0]->rest();
  CHECK(stand_in::cufile_handles() == 1);
  rig.readers[1]->rest();
  CHECK(stand_in::cufile_handles() == 0);
  CHECK(descriptor.expired());
}

TEST_CASE("short and interrupted reads are taken up again") {
  Reading rig;
  cufile().short_read_bytes = 3001;
  cufile().on_read = []() -> std::optional<ssize_t> {
    errno = EINTR;
    return cufile().reads.size() % 3 == 0 ? std::optional(-1) : std::nullopt;
  };
  CHECK(rig.read() == "++++");
}

TEST_CASE("a read that fails or ends early costs the parts that had not arrived") {
  const ssize_t result = GENERATE(0, -1, -5011);
  Reading rig;
  const Warnings warnings;
  // Staging still holds good bytes from this read.
  REQUIRE(rig.read() == "++++");
  cufile().on_read = [result] {
    errno = EIO;
    return cufile().reads.size() == 5 ? std::optional(result) : std::nullopt;
  };
  CHECK(rig.read() == "+--+");
  CHECK(warnings.lines() == (result == 0 ? 0 : 1));
}

TEST_CASE("a part whose bytes have changed on disk is refused") {
  Reading rig;
  const std::size_t last = rig.parts[1].offset + rig.parts[1].descriptor.size_bytes - 1;
  const std::byte flipped = ~rig.bytes[last];
  REQUIRE(pwrite(*rig.parts[1].file, &flipped, 1, static_cast<off_t>(last)) == 1);
  CHECK(rig.read() == "+-++");
}

TEST_CASE("cuFile serves with a driver that is open already, and with unregistered staging") {
  Reading rig;
  cufile().driver_open_code = 5026;
  cufile().buffer_register_code = 5036;
  CHECK(rig.read() == "++++");
}

TEST_CASE("a CUDA call that fails costs one read, and is said once") {
  const char* call = GENERATE("cudaSetDevice", "cudaFuncGetAttributes", "cudaMalloc",
                              "cudaStreamCreateWithPriority", "cudaEventCreateWithFlags",
                              "cudaHostAlloc", "cudaHostGetDevicePointer", "cudaLaunchKernel",
                              "cudaEventRecord", "cudaEventSynchronize");
  CAPTURE(call);
  Reading rig;
  const Warnings warnings;
  inject(call, {.error = cudaErrorMemoryAllocation, .times = 2});
  CHECK(rig.read() == "failed");
  CHECK(rig.read() == "failed");
  CHECK(rig.read() == "++++");
  CHECK(warnings.lines() == 1);
}

}  // namespace
}  // namespace kvactor::test
