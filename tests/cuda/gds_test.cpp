// Which blocks go through cuFile and which through the pool, in virtual time.

#include <cerrno>

#include "tests/cuda/gds_simulated.hpp"

namespace kvactor::test {
namespace {

using enum Code;
using stand_in::cufile;

TEST_CASE("a GPU load reads through cuFile, past the pool, and counts disk hits") {
  SimulatedGds rig;
  const Warnings warnings;
  CHECK(rig.serves_all());
  CHECK(cufile().bytes_read == 8 * 64_KiB);
  CHECK(rig.statistics().disk.read_bytes == 8 * 64_KiB);
  CHECK(rig.blocks_through_cufile() == 8);
  CHECK(rig.statistics().hits.disk == 8);
  CHECK(rig.statistics().hits.memory == 0);
  CHECK(rig.world.parts_in_pool() == 0);
  CHECK(rig.leaks().empty());
  CHECK(warnings.text().empty());
}

TEST_CASE("one load takes blocks from the pool and from disk, and misses others") {
  SimulatedGds rig;
  REQUIRE(rig.cache.prefetch(std::span(rig.keys).subspan(2, 3)).wait().ok());
  Blocks expected(rig.keys, 64_KiB);
  set_all(expected[6], untouched);
  rig.keys[6] = {9, 9};
  CHECK(rig.load().wait()->codes == Codes{ok, ok, ok, ok, ok, ok, miss, ok});
  CHECK(same_bytes(rig.target.read(), expected.all()));
  CHECK(rig.blocks_through_cufile() == 4);
  CHECK(rig.statistics().hits.disk == 4);
  CHECK(rig.statistics().hits.memory == 3);
}

TEST_CASE("a layer is announced only once it has arrived for the blocks on disk too") {
  const std::size_t in_pool = GENERATE(0, 4);
  SimulatedGds rig;
  REQUIRE(rig.cache.prefetch(std::span(rig.keys).first(in_pool)).wait().ok());
  const OwnStream stream;
  const GpuBlocks seen(8, 64_KiB);
  const Load load = rig.load();
  REQUIRE(load.wait_layer(0, stream.get()).ok());
  seen.copy_from(rig.target, stream.get());
  must(cudaStreamSynchronize(stream.get()));
  CHECK(seen.holds_start(rig.keys, 32_KiB));
  CHECK(load.wait().ok());
}

TEST_CASE("a load of more than one batch goes through cuFile to its end") {
  SimulatedGds rig({.spec = spec_of({{"a", 4_KiB}}), .blocks = 8});
  std::vector<Key> keys = chain(2, 16'384);
  keys.insert(keys.begin(), rig.keys.begin(), rig.keys.begin() + 4);
  keys.insert(keys.end(), rig.keys.begin() + 4, rig.keys.end());
  const GpuBlocks target(keys.size(), 4_KiB);
  const Result<Report> report = rig.cache.load(keys, target).wait();
  CHECK(report->count(ok) == 8);
  CHECK(report->codes.back() == ok);
  CHECK(rig.blocks_through_cufile() == 8);
}

TEST_CASE("cuFile is not loaded for blocks that it cannot serve") {
  SECTION("without the backend") {
    const SimulatedGds rig({.backends = Backends::defaults()});
    CHECK(rig.serves_all());
    CHECK(cufile().loads == 0);
  }
  SECTION("packed parts, and parts larger than staging") {
    const SimulatedGds rig(
        {.spec = spec_of({{"a", 8_KiB}, {"b", GENERATE(4_KiB - 1, 256_KiB + 1)}})});
    CHECK(rig.serves_all());
    CHECK(cufile().loads == 0);
  }
  SECTION("CPU buffers") {
    const SimulatedGds rig;
    const std::size_t calls = stand_in::counters().calls;
    CHECK(serves(rig.cache, rig.keys));
    CHECK(stand_in::counters().calls == calls);
    CHECK(cufile().loads == 0);
  }
  SECTION("buffers on the CPU and a GPU") {
    const SimulatedGds rig;
    Blocks host(1, 64_KiB);
    const GpuBlocks device(1, 64_KiB);
    const Buffers both = Buffers()
                             .add_block({{host.all().data(), 64_KiB}})
                             .add_block({{device.data(), 64_KiB, device.device()}});
    CHECK(rig.cache.load(std::span(rig.keys).first(2), both).wait().ok());
    CHECK(host.holds(0, rig.keys[0]));
    CHECK(device.holds(std::span(rig.keys).subspan(1, 1)));
    CHECK(cufile().loads == 0);
  }
}

TEST_CASE("a block larger than staging goes through it a part at a time") {
  SimulatedGds rig({.spec = spec_of({{"a", 256_KiB}, {"b", 200_KiB + 1}}), .blocks = 3});
  CHECK(rig.serves_all());
  CHECK(rig.blocks_through_cufile() == 3);
}

TEST_CASE("each GPU has staging of its own, and they share the file") {
  SimulatedGds rig;
  const GpuBlocks other(8, 64_KiB, 2);
  const Load first = rig.load();
  const Load second = rig.cache.load(rig.keys, other);
  CHECK((first.wait().ok() && second.wait().ok()));
  CHECK((rig.target.holds(rig.keys) && other.holds(rig.keys)));
  CHECK(rig.blocks_through_cufile() == 16);
  CHECK_FALSE(stand_in::has_context(1));
  CHECK(rig.leaks().empty());
}

TEST_CASE("whatever is wrong with cuFile, loads go through the pool and it is said once") {
  const std::string fault = GENERATE("cannot be loaded", "lacks cuFileRead",
                                     "cuFileDriverOpen failed", "cuFileHandleRegister failed",
                                     "cuFileRead failed", "buffer_size", "checksum kernel");
  CAPTURE(fault);
  SimulatedGds rig;
  const GpuBlocks block(1, 64_KiB);
  cufile().is_missing = fault == "cannot be loaded";
  if (fault == "lacks cuFileRead") cufile().missing_symbol = "cuFileRead";
  if (fault == "cuFileDriverOpen failed") cufile().driver_open_code = 5001;
  if (fault == "cuFileHandleRegister failed") cufile().handle_register_code = 5008;
  if (fault == "cuFileRead failed") cufile().on_read = [] { return errno = EIO, -1; };
  if (fault == "buffer_size") {
    stand_in::inject("cudaMalloc", {.error = cudaErrorMemoryAllocation, .times = stand_in::always});
  }
  if (fault == "checksum kernel") {
    stand_in::inject("cudaFuncGetAttributes",
                     {.error = cudaErrorNoKernelImageForDevice, .times = stand_in::always});
  }
  const Warnings warnings;
  CHECK(rig.cache.load(std::span(rig.keys).first(1), block).wait().ok());
  CHECK(rig.serves_all());
  CHECK(rig.blocks_through_cufile() == 0);
  CHECK(rig.statistics().hits.disk == 8);
  CHECK(cufile().loads == 1);
  CHECK(warnings.lines() == 1);
  CHECK_THAT(warnings.text(), says(fault));
  CHECK(rig.leaks().empty());
}

TEST_CASE("a read that brings nothing but claims success never passes off what staging held") {
  SimulatedGds rig;
  cufile().on_read = []() -> std::optional<ssize_t> {
    if (cufile().reads.size() != 3) return std::nullopt;
    return cufile().reads.back();
  };
  CHECK(rig.serves_all());
  CHECK(rig.blocks_through_cufile() == 6);
  CHECK(rig.statistics().disk.checksum_failures == 0);
}

TEST_CASE("a flipped byte on disk reaches no buffer, and its record is discarded") {
  SimulatedGds rig({.spec = spec_of(100'000)});
  rig.folder.damage(rig.keys[3], GENERATE(64, 64_KiB, 99'999));
  CHECK(rig.load().wait()->codes == Codes{ok, ok, ok, checksum_mismatch, ok, ok, ok, ok});
  Blocks expected(rig.keys, 100'000);
  set_all(expected[3], untouched);
  CHECK(same_bytes(rig.target.read(), expected.all()));
  CHECK(rig.blocks_through_cufile() == 7);
  CHECK(rig.statistics().disk.checksum_failures == 1);
  CHECK(prefix(rig.cache, rig.keys) == 3);
  CHECK(rig.leaks().empty());
}

TEST_CASE("blocks that the disk will drop soon go through cuFile too") {
  SimulatedGds rig({.blocks = 42, .disk_bytes = 4_MiB});
  const auto oldest = std::span(rig.keys).first(1);
  const auto newest = std::span(rig.keys).last(1);
  const GpuBlocks block(1, 64_KiB);
  REQUIRE(prefix(rig.cache, rig.keys) > 0);
  CHECK(rig.cache.load(oldest, block).wait().ok());
  CHECK(rig.blocks_through_cufile() == 1);
  CHECK(rig.cache.load(newest, block).wait().ok());
  CHECK(rig.blocks_through_cufile() == 2);
}

}  // namespace
}  // namespace kvactor::test
