#include <atomic>
#include <fstream>

#include <dlfcn.h>
#include <fmt/format.h>

#include "backends/transport/ucx/context.hpp"
#include "tests/backends/transport/ucx/node.hpp"

// What only real verbs can show. These cases are hidden, and `./dev test rdma` names them.

namespace {

std::atomic<int> registrations = 0;

template <class... Arguments>
void* count_registration(const char* name, Arguments... arguments) {
  ++registrations;
  void* const verbs = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD);
  return reinterpret_cast<void* (*)(Arguments...)>(dlsym(verbs, name))(arguments...);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] void* ibv_reg_mr_iova2(void* domain, void* start,
                                                                 std::size_t size_bytes,
                                                                 std::uint64_t iova,
                                                                 unsigned access) {
  return count_registration("ibv_reg_mr_iova2", domain, start, size_bytes, iova, access);
}

namespace kvactor::test {
namespace {

bool listens_on_tcp() {
  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream lines(table);
    for (std::string line; std::getline(lines, line);) {
      if (line.find(" 0A ") != line.npos) return true;
    }
  }
  return false;
}

TEST_CASE("lent bytes go over both rails, from memory that was registered before", "[.verbs]") {
  Node near({"", "TLS=rc,tcp", nullptr, nullptr});
  Node far;
  const Ends ends = join(near, far);
  REQUIRE(ends.are_on(Path::rdma));
  CHECK_FALSE(listens_on_tcp());
  const Bytes bytes = near.store(pattern(4_MiB, 1));
  const int registered = registrations;
  CHECK(registered != 0);
  const std::array before{sent_packets(0), sent_packets(1)};

  CHECK(carries(**ends.near, **ends.far, bytes, true));
  CHECK(registrations == registered);
  for (const int rail : {0, 1}) {
    CHECK(sent_packets(rail) - before.at(rail) >= bytes.size() / packet_bytes / 4);
  }
}

TEST_CASE("a pool that is past ulimit -l is sent by copies, with one warning", "[.verbs]") {
  CHECK(in_child([] {
          limit_locked_memory(700_MiB);
          Node near({}, 256_MiB);
          Node far;
          const Ends ends = join(near, far);
          const std::string warnings = near.warnings();
          return ends.are_on(Path::rdma) &&
                 carries(**ends.near, **ends.far, near.store(pattern(2_MiB, 1)), true) &&
                 warnings.find("ulimit -l") != warnings.npos &&
                 std::ranges::count(warnings, '\n') == 1;
        }) == 1);
}

TEST_CASE("links leave UCX its room under ulimit -l, and further ones use TCP", "[.verbs]") {
  CHECK(in_child([] {
          // Threads keep the rights that they start with.
          limit_locked_memory(1_GiB);
          Node near;
          Node far;
          std::vector<Ends> links;
          links.push_back(join(near, far));
          const bool first_works = links.front().are_on(Path::rdma) && links.front().work();
          const std::size_t pinned = backends::ucx::pinned_bytes();

          // This is UCX's room on two ports, and that of two more links at both ends.
          limit_locked_memory(pinned + 2 * (128_MiB + 8_MiB));
          while (links.size() < 8 && links.back().are_on(Path::rdma)) {
            links.push_back(join(near, far));
          }
          return first_works && links.size() > 4 && links.back().are_on(Path::tcp) &&
                 std::ranges::all_of(links, &Ends::work) &&
                 (near.warnings() + far.warnings()).find("ulimit -l") != std::string::npos;
        }) == 1);
}

TEST_CASE("a path that never connects leads back to TCP, and UCX ends cleanly", "[.verbs]") {
  // With this check, UCX drops every packet of Soft-RoCE.
  CHECK(in_child([] {
          setenv("UCX_UD_VERBS_ETH_DGID_CHECK", "y", 1);
          Node near;
          Node far;
          near.timeout = std::chrono::seconds(6);
          const Ends ends = join(near, far);
          return ends.are_on(Path::tcp) && ends.work() &&
                 near.warnings().find("nothing arrives") != std::string::npos;
        }) == 1);
}

}  // namespace
}  // namespace kvactor::test
