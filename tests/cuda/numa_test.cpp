// Where pools lie on a host with two NUMA nodes, on the stand-in.

#include "tests/cuda/one_host.hpp"
#include "tests/cuda/simulated.hpp"
#include "tests/support/described_numa.hpp"

namespace kvactor::test {
namespace {

/// GPU 0 is on node 0, GPU 1 is on node 1, and the host does not say where GPU 2 is.
std::shared_ptr<DescribedNuma> two_sockets() {
  return std::make_shared<DescribedNuma>(
      std::vector<core::NumaNode>{0, 1},
      DescribedNuma::Devices{{"0000:0B:00.0", 0}, {"0000:1B:00.0", 1}});
}

TEST_CASE("an engine's pool moves to the NUMA node of its GPU, each piece before it is pinned") {
  const std::int16_t gpu = GENERATE(as<std::int16_t>(), 0, 1, 2);
  const GpuCase gpu_case;
  const auto numa = two_sockets();
  const OneHost host(numa);
  const Runtime engine = host.engine(80_MiB);
  std::vector<std::size_t> moved_bytes;
  stand_in::on_register([&] { moved_bytes.push_back(numa->bytes_on(gpu)); });
  CHECK(numa->bytes_on(0) + numa->bytes_on(1) == 0);

  REQUIRE(engine.prepare_gpu(gpu).ok());
  const auto expected =
      gpu == 2 ? std::vector<std::size_t>{0, 0} : std::vector<std::size_t>{64_MiB, 80_MiB};
  CHECK(moved_bytes == expected);
  CHECK(numa->bytes_on(0) + numa->bytes_on(1) == expected.back());
}

TEST_CASE("a keeper spreads its pool over the NUMA nodes, and makes no CUDA call") {
  const GpuCase gpu_case;
  const auto numa = two_sockets();
  const OneHost host(numa);
  const Runtime keeper = host.keeper(32_MiB);
  CHECK(numa->bytes_on(0) == 16_MiB);
  CHECK(numa->bytes_on(1) == 16_MiB);
  CHECK(stand_in::counters().calls == 0);
}

TEST_CASE("a GPU's save at a keeper fills slots on that GPU's NUMA node") {
  const std::int16_t gpu = GENERATE(as<std::int16_t>(), 0, 1);
  const GpuCase gpu_case;
  const auto numa = two_sockets();
  const OneHost host(numa);
  const Runtime keeper = host.keeper(32_MiB);
  const Runtime engine = host.engine();
  REQUIRE(engine.prepare_gpu(gpu).ok());
  // The blocks are more than a stripe.
  const auto keys = chain(1, 24);
  const GpuBlocks blocks(keys, 256_KiB, gpu);
  REQUIRE(engine.open(spec_of(256_KiB))->save(keys, blocks).wait().ok());

  Blocks saved(keys, 256_KiB);
  for (std::size_t block = 0; block < keys.size(); ++block) {
    const auto has_block = [&](std::span<const std::byte> pages) {
      return memmem(pages.data(), pages.size(), saved[block].data(), 256) != nullptr;
    };
    CHECK(std::ranges::any_of(numa->ranges_on(gpu), has_block));
  }
  CHECK(numa->bytes_on(gpu) == 16_MiB);
}

TEST_CASE("a host with one NUMA node is not asked where its GPUs are") {
  Simulated rig(spec_of(4_KiB));
  rig.warm_up();
  CHECK(stand_in::calls_of("cudaDeviceGetPCIBusId") == 0);
}

}  // namespace
}  // namespace kvactor::test
