#include "backends/memory/numa.hpp"

#include <array>
#include <bit>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "app/process/scratch_folder.hpp"
#include "backends/memory/shared_memory.hpp"
#include "kvactor/units.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

/// The files in which Linux describes a host, here one with two sockets.
class DescribedHost {
 public:
  DescribedHost() { describe("0-1", "0-1", "0-1"); }

  void describe(const std::string& memory, const std::string& cpus, const std::string& allowed) {
    write("sys/devices/system/node/has_memory", memory);
    write("sys/devices/system/node/has_cpu", cpus);
    write("proc/self/status", "Name:\tengine\nMems_allowed_list:\t" + allowed + "\nSeccomp:\t0");
  }

  void write(const std::string& path, const std::string& text) {
    std::filesystem::create_directories((root_.path() / path).parent_path());
    std::ofstream(root_.path() / path) << text << '\n';
  }

  [[nodiscard]] std::shared_ptr<core::Numa> find() const {
    return backends::find_numa(root_.path());
  }

 private:
  app::ScratchFolder root_{std::filesystem::temp_directory_path()};
};

struct MemoryPolicy {
  /// It stays -1 if the kernel does not tell.
  int mode = -1;
  std::array<unsigned long, 16> nodes{};
};

MemoryPolicy policy_at(void* address, unsigned long flags = MPOL_F_ADDR) {
  MemoryPolicy policy;
  syscall(SYS_get_mempolicy, &policy.mode, policy.nodes.data(), 1025UL, address, flags);
  return policy;
}

/// A sandbox may forbid memory policies, and `numactl` may have set one.
bool may_place_memory() {
  if (policy_at(nullptr, 0).mode == MPOL_DEFAULT) return true;
  WARN("this process may not place its memory, so NUMA nodes are not found");
  CHECK(DescribedHost().find() == nullptr);
  return false;
}

TEST_CASE("the NUMA nodes for pools are those with memory and CPUs that the process may use") {
  if (!may_place_memory()) return;
  DescribedHost host;
  host.describe("0-3,6,8-9", "0-8", "1-9");
  const auto numa = host.find();
  REQUIRE(numa != nullptr);
  CHECK(numa->nodes() == std::vector<core::NumaNode>{1, 2, 3, 6, 8});
}

TEST_CASE("a host that leaves no choice of NUMA nodes has none") {
  DescribedHost host;
  SECTION("one node") {
    host.describe("0", "0", "0");
  }
  SECTION("the other node is a GPU's memory") {
    host.describe("0-1", "0", "0-1");
  }
  SECTION("a cpuset of one node") {
    host.describe("0-1", "0-1", "1");
  }
  SECTION("files that make no sense") {
    host.describe("many", "", "0-99999");
  }
  CHECK(host.find() == nullptr);
}

TEST_CASE("a memory policy that the operator has set is left alone") {
  if (!may_place_memory()) return;
  const DescribedHost host;
  std::shared_ptr<core::Numa> found = host.find();
  REQUIRE(found != nullptr);
  // A policy belongs to its thread.
  std::thread([&] {
    syscall(SYS_set_mempolicy, MPOL_LOCAL, nullptr, 0UL);
    found = host.find();
  }).join();
  CHECK(found == nullptr);
}

TEST_CASE("a GPU's NUMA node is that of its PCI device") {
  if (!may_place_memory()) return;
  DescribedHost host;
  host.write("sys/bus/pci/devices/0000:3b:00.0/numa_node", "1");
  host.write("sys/bus/pci/devices/0000:4b:00.0/numa_node", "-1");
  host.write("sys/bus/pci/devices/0000:5b:00.0/numa_node", "2");
  const auto numa = host.find();
  CHECK(numa->node_of("0000:3B:00.0") == 1U);
  for (const char* unknown : {"0000:4B:00.0", "0000:5B:00.0", "0000:6B:00.0", ""}) {
    CHECK_FALSE(numa->node_of(unknown).has_value());
  }
}

TEST_CASE("the kernel is told which node a stretch of a pool prefers, and its bytes stay") {
  if (!may_place_memory()) return;
  const MemoryPolicy allowed = policy_at(nullptr, MPOL_F_MEMS_ALLOWED);
  const auto node = static_cast<core::NumaNode>(std::countr_zero(allowed.nodes[0]));
  const auto pool = backends::map_shared_memory(4_MiB);
  REQUIRE(pool.ok());
  const std::span<std::byte> bytes = (*pool)->bytes();
  bytes[2_MiB] = std::byte{7};

  DescribedHost().find()->prefer(bytes.subspan(2_MiB), node);
  CHECK(policy_at(bytes.data()).mode == MPOL_DEFAULT);
  CHECK(policy_at(&bytes[2_MiB]).mode == MPOL_PREFERRED);
  CHECK(policy_at(&bytes[2_MiB]).nodes[0] == 1UL << node);
  CHECK(bytes[2_MiB] == std::byte{7});
}

}  // namespace
}  // namespace kvactor::test
