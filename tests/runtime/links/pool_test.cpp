#include <atomic>
#include <csignal>
#include <optional>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/memory/shared_memory.hpp"
#include "backends/transport/pool_passing.hpp"
#include "core/pool/geometry.hpp"
#include "tests/runtime/links/sockets.hpp"
#include "tests/runtime/links/station.hpp"
#include "tests/support/eventually.hpp"
#include "tests/support/process.hpp"

namespace kvactor::test {
namespace {

namespace net = backends::net;
using backends::Descriptor;

TEST_CASE("a neighbour's pool is mapped read-only, and outlives its owner") {
  const Site site;
  auto pool = *backends::map_shared_memory(5_MiB, 1_MiB);
  std::optional<Station> owner(std::in_place, site.settings, pool);
  Station reader(site.settings);
  const auto mapped = reader.map_pool(owner->node()).get();
  REQUIRE(mapped.message().empty());
  const std::span<std::byte> bytes = mapped->memory->bytes();
  REQUIRE(bytes.size() == 5_MiB);
  CHECK(reinterpret_cast<std::uintptr_t>(bytes.data()) % core::huge_page_bytes == 0);
  CHECK_FALSE(mapped->memory->is_writable());
  CHECK(read(Descriptor([] { return open("/dev/zero", O_RDONLY); }).get(), bytes.data(), 1) < 0);
  CHECK(mprotect(mapped->memory->index()->bytes().data(), core::page_bytes,
                 PROT_READ | PROT_WRITE) != 0);
  CHECK(in_child([&] { return msync(bytes.data(), core::page_bytes, MS_ASYNC) == 0 ? 1 : 0; }) ==
        0);

  pool->bytes().back() = std::byte{42};
  const core::cluster::NodeId gone = owner->node();
  CHECK(mapped->has_owner());
  owner.reset();
  CHECK_FALSE(mapped->has_owner());
  pool = nullptr;
  CHECK(bytes.back() == std::byte{42});
  CHECK(descriptors_of("kvactor-pool") == 0);
  CHECK(reader.map_pool(gone).get().code() == Code::unreachable);
}

TEST_CASE("a writable mapping is open until it is unmapped, whatever children its process has") {
  const Site site;
  const auto pool = *backends::map_shared_memory(1_MiB, 1_MiB);
  std::atomic<std::uint64_t> opened = 0;
  std::atomic<std::uint64_t> closed = 0;
  Station owner(site.settings, pool);
  owner.watch_mappings(
      [&](std::uint64_t mapping, bool is_open) { (is_open ? opened : closed) = mapping; });
  // The owner has taken its watcher by the time that it has answered twice.
  Station writer(site.settings);
  REQUIRE(writer.map_pool(owner.node()).get().ok());
  auto mapped = writer.map_pool(owner.node(), true).get();
  REQUIRE(mapped.message().empty());
  const std::uint64_t mapping = mapped->mapping;
  CHECK(opened == mapping);
  mapped->memory->bytes().front() = std::byte{7};
  CHECK(pool->bytes().front() == std::byte{7});

  // The owner reports in order, so after a later mapping's end it would have reported this one's.
  const std::uint64_t later = writer.map_pool(owner.node()).get()->mapping;
  REQUIRE(eventually([&] { return closed == later; }));

  const pid_t child = fork();
  if (child == 0) {
    for (;;) pause();
  }
  mapped->memory = nullptr;
  CHECK(eventually([&] { return closed == mapping; }));
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
}

TEST_CASE("the network holds the pool until its actors have ended") {
  const Site site;
  auto pool = *backends::map_shared_memory(1_MiB);
  const std::weak_ptr<core::PoolMemory> watched = pool;
  std::optional<Station> station(std::in_place, site.settings, std::move(pool));
  CHECK_FALSE(watched.expired());
  station.reset();
  CHECK(watched.expired());
}

TEST_CASE("a frozen owner holds up only its own pool") {
  Site site;
  Station owner(site.settings, *backends::map_shared_memory(1_MiB, 1_MiB));
  const net::HostFolder folder(site.settings.cluster.folder);
  const auto frozen = net::listen_on(*folder.endpoint(net::pool_socket_name(7)));

  Station reader(site.settings);
  const auto waiting = reader.map_pool(7);
  CHECK(reader.map_pool(owner.node()).get().ok());
  CHECK(waiting.wait_for(Duration::zero()) == std::future_status::timeout);

  site.settings.timeouts.peer = std::chrono::milliseconds(20);
  CHECK_THAT(Station(site.settings).map_pool(7).get().message(), says("did not answer"));
}

TEST_CASE("memory that could shrink is not mapped") {
  const backends::Descriptor memory([] { return memfd_create("unsealed", MFD_CLOEXEC); });
  REQUIRE(ftruncate(memory.get(), 1_MiB) == 0);
  CHECK_THAT(backends::map_borrowed_memory(memory.get(), memory.get(), false).message(),
             says("not sealed"));
}

}  // namespace
}  // namespace kvactor::test
