#include <csignal>
#include <fstream>

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "backends/transport/ucx/library.hpp"
#include "tests/backends/transport/ucx/node.hpp"
#include "tests/support/exit.hpp"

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

/// The first instructions of the C library's `munmap`, which UCX's hooks overwrite.
std::string code_of_munmap() {
  return {static_cast<const char*>(dlsym(dlopen("libc.so.6", RTLD_LAZY), "munmap")), 16};
}

const std::string munmap_at_first = code_of_munmap();

std::vector<std::string> variables() {
  std::vector<std::string> all;
  for (char** variable = environ; *variable != nullptr; ++variable) all.emplace_back(*variable);
  return all;
}

const std::vector<std::string> variables_at_first = variables();

Status start_with(const std::string& engine_config) {
  const auto rdma = start_for_test({"", engine_config, nullptr, nullptr});
  return rdma && (*rdma)->transports().empty() ? Status(Code::miss, (*rdma)->obstacle())
                                               : rdma.status();
}

TEST_CASE("UCX takes none of the host's signals") {
  const std::uint64_t caught = mask_in("/proc/self", "SigCgt:");
  const Node node;
  REQUIRE_FALSE((*node.rdma)->transports().empty());
  // The C library takes signals above these for its threads.
  const std::uint64_t standard = bit_of(32) - 1;
  CHECK((mask_in("/proc/self", "SigCgt:") & standard) == (caught & standard));
  CHECK((caught & bit_of(SIGHUP)) == (caught_at_first & bit_of(SIGHUP)));
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    if (thread.path().filename() == std::to_string(getpid())) continue;
    CHECK((mask_in(thread, "SigBlk:") & bit_of(SIGTERM)) != 0);
  }
}

TEST_CASE("UCX leaves the environment and munmap alone, and a later user can have its hooks") {
  Node near;
  Node far;
  REQUIRE(join(near, far).work());
  CHECK(variables() == variables_at_first);
  CHECK(code_of_munmap() == munmap_at_first);

  void* const ucm = dlopen("libucm.so.0", RTLD_LAZY | RTLD_NOLOAD);
  CHECK(static_cast<ucm_global_config_t*>(dlsym(ucm, "ucm_global_opts"))->enable_events == 1);
}

TEST_CASE("variables that are meant for another user of UCX do not stop it") {
  CHECK(in_child([] {
          setenv("UCX_TLS", "cuda_ipc,cuda_copy", 1);
          setenv("UCX_NET_DEVICES", "no-such-device:1", 1);
          setenv("UCX_RNDV_SCHEME", "of-a-later-version", 1);
          setenv("UCX_OF_A_LATER_VERSION", "y", 1);
          Node near;
          Node far;
          const Ends ends = join(near, far);
          return ends.are_on(Path::rdma) && ends.work() && near.warnings().empty() &&
                 std::getenv("UCX_TLS") != nullptr;
        }) == 1);
}

TEST_CASE("UCX's warnings go to the host, and nothing to stdout") {
  const int output = memfd_create("stdout", 0);
  CHECK(in_child([&] {
          dup2(output, STDOUT_FILENO);
          Node near({"", "TLS=tcp,rc,no-such-transport", nullptr, nullptr});
          Node far;
          const bool works = join(near, far).work();
          near.stop_rdma();
          (void)std::fflush(stdout);
          return works && near.warnings().find("no-such-transport") != std::string::npos;
        }) == 1);
  CHECK(lseek(output, 0, SEEK_END) == 0);
  close(output);
}

TEST_CASE("without an RDMA port, nothing is opened or pinned, and nobody is warned") {
  const std::shared_ptr<core::PoolMemory> pool = *backends::map_shared_memory(4_MiB);
  const std::size_t before = descriptors_of("");
  const auto warn = [](const std::string& line) { FAIL_CHECK(line); };
  const auto rdma = backends::start_rdma({"lo", "TLS=tcp", pool, warn});
  REQUIRE(rdma.ok());
  CHECK((*rdma)->offer(1, true) == nullptr);
  CHECK_THAT((*rdma)->obstacle(), says("RDMA"));
  CHECK(descriptors_of("") == before);
  struct stat file {};
  REQUIRE(fstat(pool->descriptor(), &file) == 0);
  CHECK(file.st_blocks == 0);
}

TEST_CASE("with few descriptors left, a node stays on TCP and says why") {
  for (const rlim_t count : {0, 3, 8, 20}) {
    CHECK(in_child([&] {
            allow_descriptors(count);
            // Without any, not even the devices can be listed.
            const std::string obstacle = start_with("").message();
            return obstacle.find(count < 8 && is_on_verbs() ? "" : "ulimit -n") != obstacle.npos &&
                   !obstacle.empty();
          }) == 1);
  }
}

TEST_CASE("during exit every stream fails, and the pool is let go") {
  CHECK(in_child([] {
          Node near;
          Node far;
          const Ends ends = join(near, far);
          return exit_then([&] {
            const Bytes bytes = near.pool->bytes();
            const bool has_failed = send_all(**ends.near, bytes, true).code() == Code::unreachable;
            near.stop_rdma();
            return has_failed && !start_with("").ok() && near.pool.use_count() == 1;
          });
        }) == 1);
}

TEST_CASE("engine_config is passed on, and a bad item is named") {
  for (const char* good : {"TLS=self,tcp,rc, RNDV_THRESH=1k", "UCX_TCP_NODELAY=n"}) {
    CAPTURE(good);
    const Status started = start_with(good);
    INFO(started.message());
    CHECK(started.ok());
  }
  for (const char* bad : {"NO_SUCH_KEY=1", "IB_NO_SUCH_KEY=1", "RNDV_THRESH=soon", "tcp", "=1"}) {
    const Status started = start_with(bad);
    CHECK(started.code() == Code::invalid_config);
    CHECK_THAT(started.message(), says(bad));
  }
  CHECK(start_with("TLS=self").code() == Code::miss);
}

}  // namespace
}  // namespace kvactor::test
