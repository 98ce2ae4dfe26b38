// A host process that is short of threads, descriptors or address space, or whose standard streams
// are closed or stuck. Each trial runs in a child, which reports by its exit status.

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <fstream>

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "app/process/scratch_folder.hpp"
#include "core/observe/log.hpp"
#include "tests/support/blocks.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/eventually.hpp"
#include "tests/support/process.hpp"

namespace {

std::atomic<int> threads_left{INT_MAX};

}  // namespace

/// Stands in for `ulimit -u`, which does not bind root and counts all of a user's processes.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's names are reserved
extern "C" [[gnu::visibility("default")]] int pthread_create(pthread_t* thread,
                                                             const pthread_attr_t* attributes,
                                                             void* (*run)(void*),
                                                             void* argument) noexcept {
  if (threads_left-- <= 0) return EAGAIN;
  const auto real = reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
  return real(thread, attributes, run, argument);
}

namespace kvactor::test {
namespace {

using namespace std::chrono_literals;
namespace fs = std::filesystem;

/// A runtime's configuration, with or without a disk and a cluster on this host.
struct Host {
  Host() {
    const bool has_disk = GENERATE(false, true);
    const bool has_cluster = GENERATE(false, true);
    if (has_disk) config.disk = {.path = scratch.path() / "disk", .size = 8_MiB};
    if (has_cluster) config.cluster = {.name = "scarce", .folder = scratch.path() / "meet"};
  }

  app::ScratchFolder scratch{fs::temp_directory_path()};
  Config config{.memory = {.size = 8_MiB},
                .timeouts = {.match = 1h, .load = 1h, .save = 1h, .join = 1h},
                .standalone = true};
};

/// Starts a runtime, sends blocks through it, and shuts it down.
Code use_runtime(const Config& config) {
  const Result<Runtime> runtime = Runtime::start(config);
  if (!runtime) return runtime.code();
  const Cache cache = *runtime->open(spec_of(4_KiB));
  const Code saved = put(cache, chain(1, 2)).code();
  if (saved != Code::ok) return saved;
  return serves(cache, chain(1, 2)) ? Code::ok : Code::miss;
}

/// Runs the trial with more and more of something, until it has succeeded. Before that, it must
/// have been refused, and nothing else.
void sweep(int step, int most, const std::function<Code(int amount)>& trial) {
  int amount = 0;
  for (; amount <= most; amount += step) {
    const int status = in_child([&] {
      alarm(120);
      return static_cast<int>(trial(amount));
    });
    if (status == static_cast<int>(Code::ok)) break;
    CAPTURE(amount);
    REQUIRE(status == static_cast<int>(Code::out_of_resources));
  }
  CHECK(amount > 0);
  CHECK(amount <= most);
}

bool has_only_own_thread() {
  return std::distance(fs::directory_iterator("/proc/self/task"), {}) == 1;
}

TEST_CASE("a start that is refused any one of its threads says so, and leaves nothing behind") {
  const Host host;
  sweep(1, 40, [&](int threads) {
    threads_left = threads;
    const Code code = use_runtime(host.config);
    if (!eventually(has_only_own_thread) || descriptors_of("kvactor-pool") != 0) {
      return Code::internal_error;
    }
    threads_left = INT_MAX;
    return use_runtime(host.config) == Code::ok ? code : Code::internal_error;
  });
}

TEST_CASE("a disk whose io_uring breaks goes on with as many threads as it can get") {
  const int threads = GENERATE(0, 3);
  const app::ScratchFolder scratch{fs::temp_directory_path()};
  const Config config{.memory = {.size = 8_MiB},
                      .disk = {.path = scratch.path(), .size = 8_MiB},
                      .timeouts = {.match = 1h, .load = 1h, .save = 1h, .flush = 1h},
                      .standalone = true};
  CHECK(in_child([&] {
          alarm(120);
          Runtime runtime = *Runtime::start(config);
          const Cache cache = *runtime.open(spec_of(4_KiB));
          threads_left = threads;
          // The kernel refuses every request for a descriptor that is no ring.
          for (const auto& [entry, target] : open_descriptors()) {
            if (!target.ends_with("[io_uring]")) continue;
            dup2(open("/dev/null", O_RDONLY), std::stoi(fs::path(entry).filename()));
          }
          for (const std::uint64_t number : {1, 2, 3}) {
            if (!put(cache, chain(number, 2)).ok() || !cache.flush().wait().ok()) return 1;
          }
          if (runtime.statistics().disk.uses_io_uring) return 2;
          runtime.shutdown();
          threads_left = INT_MAX;
          runtime = *Runtime::start(config);
          return serves(*runtime.open(spec_of(4_KiB)), chain(3, 2)) ? 0 : 3;
        }) == 0);
}

// The sanitizers need descriptors and address space of their own, and abort without them.
#ifndef __SANITIZE_ADDRESS__

void set_limit(int resource, rlim_t value) {
  const rlimit limit{value, value};
  setrlimit(resource, &limit);
}

TEST_CASE("a start with too few descriptors says so") {
  const Host host;
  sweep(1, 64, [&](int free) {
    close_range(STDERR_FILENO + 1, UINT_MAX, 0);
    set_limit(RLIMIT_NOFILE, STDERR_FILENO + 1 + free);
    return use_runtime(host.config);
  });
}

TEST_CASE("a start with too little address space says so") {
  const Host host;
  sweep(7, 8192, [&](int free_mib) {
    std::uint64_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    set_limit(RLIMIT_AS, pages * getpagesize() + free_mib * 1_MiB);
    return use_runtime(host.config);
  });
}

#endif

/// Whether each of stdin, stdout and stderr is closed or is a placeholder, which takes no writes.
bool are_streams_unused() {
  return std::ranges::all_of(std::array{0, 1, 2}, [](int number) {
    std::error_code closed;
    const fs::path target = fs::read_symlink("/proc/self/fd/" + std::to_string(number), closed);
    return (closed || target == "/dev/null") && write(number, "stray", 5) < 0 && errno == EBADF;
  });
}

TEST_CASE("no file of the runtime's takes the place of a closed stdin, stdout or stderr") {
  const Host host;
  const bool is_closed_later = GENERATE(false, true);
  CHECK(in_child([&] {
          Runtime runtime;
          if (is_closed_later) runtime = *Runtime::start(host.config);
          close_range(STDIN_FILENO, STDERR_FILENO, 0);
          if (!is_closed_later) runtime = *Runtime::start(host.config);
          const Cache cache = *runtime.open(spec_of(4_KiB));
          if (!put(cache, chain(1, 8)).ok() || !cache.flush().wait().ok()) return 1;
          if (!are_streams_unused()) return 2;
          return serves(cache, chain(1, 8)) ? 0 : 3;
        }) == 0);
}

std::string read_all_waiting(int descriptor) {
  std::string text;
  std::array<char, 4096> piece{};
  for (ssize_t got = 0; (got = read(descriptor, piece.data(), piece.size())) > 0;) {
    text.append(piece.data(), got);
  }
  return text;
}

TEST_CASE("lines that stderr has no room for are dropped, and the next line says how many") {
  std::array<int, 2> ends{};
  const bool is_pipe = GENERATE(true, false);
  REQUIRE((is_pipe ? pipe(ends.data()) : socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data())) == 0);
  for (const int end : ends) fcntl(end, F_SETFL, O_NONBLOCK);
  while (write(ends[1], "full", 4) > 0) continue;
  fcntl(ends[1], F_SETFL, 0);

  CHECK(in_child([&] {
          alarm(120);
          dup2(ends[1], STDERR_FILENO);
          (void)set_logging({.level = LogLevel::warning});
          for (const char* line : {"one", "two", "three"}) core::log(LogLevel::warning, line);
          (void)read_all_waiting(ends[0]);
          core::log(LogLevel::error, "read");
          return 0;
        }) == 0);
  CHECK(read_all_waiting(ends[0]) ==
        "kvactor: warning: 3 lines were dropped, since stderr was not being read\n"
        "kvactor: error: read\n");
  for (const int end : ends) close(end);
}

TEST_CASE("a line for a stderr whose reader has gone raises no signal") {
  CHECK(in_child([] {
          std::array<int, 2> ends{};
          if (pipe(ends.data()) != 0 || dup2(ends[1], STDERR_FILENO) < 0) return 1;
          close(ends[0]);
          core::log(LogLevel::error, "unread");
          return 0;
        }) == 0);
}

}  // namespace
}  // namespace kvactor::test
