#include <csignal>
#include <fstream>

#include <arpa/inet.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "tests/backends/transport/node.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/exit.hpp"
#include "tests/support/process.hpp"

namespace kvactor::test {
namespace {

/// A hexadecimal mask from a status file in /proc.
std::uint64_t mask_in(const std::filesystem::path& folder, const std::string& name) {
  std::ifstream status(folder / "status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(name)) return std::stoull(line.substr(name.size()), nullptr, 16);
  }
  return 0;
}

constexpr std::uint64_t bit_of(int signal) {
  return std::uint64_t{1} << (signal - 1);
}

/// Read before any test has loaded UCX.
const std::uint64_t caught_at_first = mask_in("/proc/self", "SigCgt:");

std::vector<std::string> listening_addresses() {
  std::vector<std::string> found;
  for (int descriptor = 0; descriptor < 1024; ++descriptor) {
    int listens = 0;
    socklen_t size = sizeof listens;
    getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size);
    if (listens == 0) continue;
    sockaddr_in name{};
    size = sizeof name;
    getsockname(descriptor, reinterpret_cast<sockaddr*>(&name), &size);
    found.emplace_back(name.sin_family == AF_INET ? inet_ntoa(name.sin_addr) : "not IPv4");
  }
  return found;
}

Result<std::string> start_with(const std::string& engine_config) {
  auto settings = on_loopback();
  settings.engine_config = engine_config;
  return Node(settings).address;
}

TEST_CASE("UCX takes none of the host's signals") {
  const std::uint64_t caught = mask_in("/proc/self", "SigCgt:");
  const Node node;
  REQUIRE(node.address.ok());
  // The C library takes signals above these for its threads.
  const std::uint64_t standard = bit_of(32) - 1;
  CHECK((mask_in("/proc/self", "SigCgt:") & standard) == (caught & standard));
  CHECK((caught & bit_of(SIGHUP)) == (caught_at_first & bit_of(SIGHUP)));
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    if (thread.path().filename() == std::to_string(getpid())) continue;
    CHECK((mask_in(thread, "SigBlk:") & bit_of(SIGTERM)) != 0);
  }
}

TEST_CASE("UCX's warnings go to the host, and nothing to stdout") {
  const int output = memfd_create("stdout", 0);
  CHECK(in_child([&] {
          dup2(output, STDOUT_FILENO);
          auto settings = on_loopback();
          settings.device_list = "lo, no-such-device";
          Node node(settings);
          node.send(*node.address, 1, node.take(mib));
          node.fabric.reset();
          (void)std::fflush(stdout);
          return node.warnings.find("no-such-device") != std::string::npos;
        }) == 1);
  CHECK(lseek(output, 0, SEEK_END) == 0);
  close(output);
}

TEST_CASE("it listens only once started, and only on its interface") {
  auto unstarted = backends::make_ucx_fabric(on_loopback());
  unstarted->wake();
  CHECK(listening_addresses().empty());

  Node node;
  REQUIRE(node.await(node.send(*node.address, 1, node.take(mib))) == Code::ok);
  CHECK(listening_addresses() == std::vector<std::string>(2, "127.0.0.1"));
  node.fabric.reset();
  CHECK(listening_addresses().empty());
}

TEST_CASE("during exit every parcel ends, and the pool is let go") {
  CHECK(in_child([] {
          Node node;
          const Ending early = node.expect(1, node.take(mib));
          return exit_then([&] {
            const Ending late = node.send(*node.address, 1, node.take(mib));
            node.fabric->wake();
            const bool has_stopped = !node.fabric->progress() && !node.fabric->start().ok();
            node.fabric.reset();
            return has_stopped && early->status.code() == Code::cancelled &&
                   late->status.code() == Code::shut_down && node.pool.use_count() == 1;
          });
        }) == 1);
}

TEST_CASE("TCP does not pin the pool") {
  const Node node;
  struct stat file {};
  REQUIRE(fstat(node.pool->descriptor(), &file) == 0);
  CHECK(file.st_blocks == 0);
}

TEST_CASE("engine_config is passed on, and a bad item is named") {
  for (const char* good : {"TLS=self,tcp, RNDV_THRESH=1k", "UCX_TCP_NODELAY=n"}) {
    CAPTURE(good);
    const Status started = start_with(good);
    INFO(started.message());
    CHECK(started.ok());
  }
  for (const char* bad :
       {"NO_SUCH_KEY=1", "TCP_NO_SUCH_KEY=1", "RNDV_THRESH=soon", "TCP_NODELAY=perhaps",
        "TCP_RX_SEG_SIZE=64k", "TX_SEG_SIZE=1m", "tcp", "=1"}) {
    const auto started = start_with(bad);
    CHECK(started.code() == Code::invalid_config);
    CHECK_THAT(started.message(), says(bad));
  }
}

TEST_CASE("a start that fails says why, and can be repeated") {
  auto settings = on_loopback();
  SECTION("an unknown device") {
    settings.device_list = "no-such-device";
    CHECK_THAT(Node(settings).address.message(), says("no-such-device"));
  }
  SECTION("no such interface") {
    Result<std::string> address = Status(Code::unreachable, "no leader");
    settings.interface_address = [&] { return address; };
    Node node(settings);
    CHECK(node.address.message() == "no leader");
    address = std::string("no-such-address");
    CHECK_THAT(node.fabric->start().message(), says("no-such-address"));
    address = std::string("127.0.0.2");
    CHECK(node.fabric->start().ok());
  }
}

TEST_CASE("the host's UCX_NET_DEVICES yields to configured devices and to loopback") {
  auto settings = on_loopback();
  SECTION("a loopback address") {}
  SECTION("device_list") {
    settings.interface_address = nullptr;
    settings.device_list = "lo";
  }
  SECTION("engine_config") {
    settings.interface_address = nullptr;
    settings.engine_config = "NET_DEVICES=lo";
  }
  CHECK(in_child([&] {
          setenv("UCX_NET_DEVICES", "no-such-device", 1);
          const Node node(settings);
          return node.address.ok() &&
                 listening_addresses() == std::vector<std::string>{"127.0.0.1"};
        }) == 1);
}

TEST_CASE("the host's TCP segment sizes do not keep a node from taking whole parcels") {
  Node sender;
  const auto from = sender.take(core::cluster::parcel_bytes);
  fill(from, 1);
  setenv("UCX_TCP_TX_SEG_SIZE", "8k", 1);
  setenv("UCX_TCP_RX_SEG_SIZE", "8k", 1);
  Node receiver;
  unsetenv("UCX_TCP_TX_SEG_SIZE");
  unsetenv("UCX_TCP_RX_SEG_SIZE");
  const auto to = receiver.take(core::cluster::parcel_bytes);
  const auto received = receiver.expect(1, to);
  const auto sent = sender.send(*receiver.address, 1, from);
  while (received->calls == 0 && sent->status.ok()) {
    sender.step();
    receiver.step();
  }
  CHECK(is_filled(to, 1));
}

TEST_CASE("the host's UCX_NET_DEVICES wins over any other address") {
  CHECK(in_child([] {
          setenv("UCX_NET_DEVICES", "lo", 1);
          auto settings = on_loopback();
          settings.interface_address = [] { return Result<std::string>("no-such-address"); };
          return Node(settings).address.ok();
        }) == 1);
}

}  // namespace
}  // namespace kvactor::test
