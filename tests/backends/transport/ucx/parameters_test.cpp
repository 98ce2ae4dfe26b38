#include "backends/transport/ucx/parameters.hpp"

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include <fmt/ranges.h>

#include "tests/support/catch.hpp"
#include "tests/support/process.hpp"

namespace kvactor::test {
namespace {

using backends::ucx::Hardware;

/// Two rails of which one is a bond, a port that is down, and a management network without RDMA.
Hardware gpu_host() {
  return {{{"mlx5_0:1", {"mlx5_0", "ib0"}, ""},
           {"mlx5_1:1", {"mlx5_1", "ib1"}, "is down"},
           {"mlx5_bond_0:1", {"mlx5_bond_0", "bond0"}, ""}},
          {"bond0", "eth0", "ib0", "ib1", "lo"}};
}

auto choose(const std::string& device_list, const std::string& engine_config = "",
            const Hardware& hardware = gpu_host()) {
  return backends::ucx::choose_parameters({device_list, engine_config, nullptr, nullptr}, hardware);
}

std::string ports_for(const std::string& device_list, const std::string& engine_config = "") {
  return fmt::format("{}", fmt::join(choose(device_list, engine_config)->ports, ","));
}

TEST_CASE("every active RDMA port is a rail, and UCX gets nothing else") {
  CHECK(ports_for("") == "mlx5_0:1,mlx5_bond_0:1");
  CHECK(choose("")->defaults.at("MAX_RNDV_RAILS") == "2");
  CHECK(choose("")->defaults.at("TLS") == "rc");
}

TEST_CASE("a port is named by itself, its device or its interface") {
  CHECK(ports_for("mlx5_0:1") == "mlx5_0:1");
  CHECK(ports_for("mlx5_0, mlx5_1, eth0") == "mlx5_0:1");
  CHECK(ports_for("bond0") == "mlx5_bond_0:1");
  CHECK(ports_for("bond0", "NET_DEVICES=ib0,eth0,TLS=rc,tcp") == "mlx5_0:1");
}

TEST_CASE("without a usable port, the reason is given") {
  CHECK(choose("", "", {}).code() == Code::miss);
  CHECK(choose("", "", {}).message() == "this host has no RDMA device");
  CHECK(choose("eth0").code() == Code::miss);
  CHECK_THAT(choose("eth0").message(), says("only eth0"));
  CHECK(choose("mlx5_1").code() == Code::unreachable);
  CHECK(choose("mlx5_1").message() == "mlx5_1:1 is down");
}

TEST_CASE("an unknown device is an error, or a warning beside a known one") {
  CHECK(choose("no-such-device").code() == Code::invalid_config);
  CHECK_THAT(choose("no-such-device").message(), says("no-such-device"));

  std::string warning;
  const auto warn = [&](const std::string& line) { warning = line; };
  CHECK(
      backends::ucx::choose_parameters({"ib0,no-such-device", "", nullptr, warn}, gpu_host()).ok());
  CHECK_THAT(warning, says("no-such-device"));
}

TEST_CASE("the host's UCX_NET_DEVICES narrows the choice, and yields to the configuration") {
  CHECK(in_child([] {
          setenv("UCX_NET_DEVICES", "mlx5_0:1", 1);
          const bool narrows = ports_for("") == "mlx5_0:1";
          const bool yields = ports_for("bond0") == "mlx5_bond_0:1" &&
                              ports_for("", "NET_DEVICES=bond0") == "mlx5_bond_0:1";
          setenv("UCX_NET_DEVICES", "eth0,no-such-device", 1);
          return narrows && yields && ports_for("") == "mlx5_0:1,mlx5_bond_0:1";
        }) == 1);
}

TEST_CASE("a pod sees the host's devices, and can use only those that it was given") {
  namespace fs = std::filesystem;
  const fs::path root = fs::temp_directory_path() / fmt::format("kvactor-ports-{}", getpid());
  const auto write = [&](const std::string& path, const std::string& line) {
    fs::create_directories((root / path).parent_path());
    std::ofstream(root / path) << line << "\n";
  };
  for (int i = 0; i < 4; ++i) {
    write(fmt::format("sys/class/infiniband/mlx5_{}/ports/1/state", i),
          i == 2 ? "1: DOWN" : "4: ACTIVE");
    if (i == 3) continue;
    write(fmt::format("sys/class/infiniband_verbs/uverbs{}/ibdev", i), fmt::format("mlx5_{}", i));
  }
  write("sys/class/infiniband/mlx5_0/ports/1/gid_attrs/ndevs/0", "bond0");
  write("sys/class/infiniband/mlx5_0/device/net/ib0/mtu", "4092");
  write("dev/infiniband/uverbs0", "");
  const Hardware found = backends::ucx::find_hardware(root);
  fs::remove_all(root);

  for (const char* name : {"", "bond0", "ib0"}) {
    CHECK(choose(name, "", found)->ports == std::vector<std::string>{"mlx5_0:1"});
  }
  CHECK_THAT(choose("mlx5_1", "", found).message(), says("/dev/infiniband/uverbs1"));
  CHECK_THAT(choose("mlx5_2", "", found).message(), says("is down"));
  CHECK_THAT(choose("mlx5_3", "", found).message(), says("ib_uverbs"));
}

TEST_CASE("a port in use fails the check when it goes down, and when its device is removed") {
  namespace fs = std::filesystem;
  const fs::path root = fs::temp_directory_path() / fmt::format("kvactor-monitor-{}", getpid());
  const fs::path state = root / "sys/class/infiniband/mlx5_0/ports/1/state";
  fs::create_directories(state.parent_path());
  std::ofstream(state) << "4: ACTIVE\n";
  const backends::ucx::PortMonitor monitor({"lo", "mlx5_0:1"}, root);
  CHECK(monitor.check().ok());

  std::ofstream(state) << "1: DOWN\n";
  CHECK(monitor.check().message() == "mlx5_0:1 is down");
  fs::remove_all(root);
  CHECK_THAT(monitor.check().message(), says("mlx5_0:1 is gone"));
}

}  // namespace
}  // namespace kvactor::test
