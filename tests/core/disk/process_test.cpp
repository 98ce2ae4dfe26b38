// The disk tier in processes that are killed, forked, confined or in each other's way.

#include "tests/support/process.hpp"

#include <array>
#include <csignal>
#include <cstddef>

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "tests/core/disk/real.hpp"

namespace kvactor::test {
namespace {

const CacheSpec spec = spec_of({{"tp0", 40_KiB}, {"tp1", 300}});

class Pipe {
 public:
  Pipe() { REQUIRE(pipe(ends_.data()) == 0); }
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  ~Pipe() {
    for (const int end : ends_) close(end);
  }

  void send(std::uint64_t number) const { (void)!write(ends_[1], &number, sizeof number); }
  /// For the reader, so that it sees the writer's death.
  void stop_sending() { close(std::exchange(ends_[1], -1)); }
  bool receive(std::uint64_t& number) const {
    return read(ends_[0], &number, sizeof number) == sizeof number;
  }

 private:
  std::array<int, 2> ends_{};
};

/// Chain `n` is flushed and then reported, and by then chain `n - 1` has lost its last block.
int write_until_killed(const Config& config, std::uint64_t first, const Pipe& reports) {
  const Runtime runtime = *Runtime::start(config);
  const Cache cache = *runtime.open(spec);
  for (std::uint64_t number = first; number < first + 8; ++number) {
    if (!put(cache, chain(number, 6)).ok()) return 1;
    if (!cache.remove(std::vector{chain(number - 1, 6).back()}).wait().ok()) return 2;
    if (!cache.flush().wait().ok()) return 3;
    reports.send(number);
    if (!put(cache, chain(number + 1000, 3)).ok()) return 4;
  }
  pause();
  return 5;
}

TEST_CASE("twenty times kill -9, once with a smaller quota, loses no flushed block") {
  const RealDisk disk;
  for (std::uint64_t round = 1; round <= 20; ++round) {
    CAPTURE(round);
    Config config = disk.config(round == 13 ? 4_MiB : 16_MiB);
    if (round % 4 == 0) config.backends = Backends::none().add("POSIX", {{"use_uring", "false"}});
    const std::uint64_t first = 10 * round;
    Pipe reports;
    const pid_t child = start_child([&] { return write_until_killed(config, first, reports); });
    reports.stop_sending();
    std::uint64_t flushed = 0;
    while (flushed < first + round % 5 && reports.receive(flushed)) continue;
    kill(child, SIGKILL);
    while (reports.receive(flushed)) continue;
    REQUIRE(wait_for_child(child) == -1);
    REQUIRE(flushed >= first);

    const Runtime runtime = disk.start(*config.disk.size);
    const Cache cache = *runtime.open(spec);
    for (std::uint64_t number = first; number <= flushed; ++number) {
      REQUIRE(serves(cache, chain(number, 5)));
      if (number < flushed) REQUIRE(prefix(cache, chain(number, 6)) == 5);
    }
    for (const std::uint64_t unflushed : {flushed + 1, flushed + 1000}) {
      REQUIRE(serves(cache, chain(unflushed, prefix(cache, chain(unflushed, 6)))));
    }
    std::uint64_t total_bytes = 0;
    for (const auto& entry : fs::directory_iterator(disk.folder)) {
      total_bytes += entry.file_size();
      for (const char* twin : {".index", ".data"}) {
        REQUIRE(fs::exists(fs::path(entry.path()).replace_extension(twin)));
      }
    }
    REQUIRE(total_bytes <= *config.disk.size);
  }
}

TEST_CASE("what the test runner left open does not count as a leak") {
  CHECK(descriptors_of(fs::read_symlink("/proc/self/fd/1").string()) == 0);
}

TEST_CASE("a folder serves one runtime at a time, and a forked child does not keep it") {
  const RealDisk disk;
  Runtime runtime = disk.start();
  const Cache cache = *runtime.open(spec);
  REQUIRE(put(cache, chain(1, 3)).ok());
  REQUIRE(cache.flush().wait().ok());

  Pipe verdict;
  const pid_t child = start_child([&] {
    const Result<Runtime> second = Runtime::start(disk.config());
    verdict.send(second.code() == Code::invalid_config &&
                 second.message().find("another kvactor runtime") != std::string::npos &&
                 descriptors_of("kvactor") + descriptors_of("io_uring") == 0);
    return pause();
  });
  verdict.stop_sending();
  std::uint64_t was_refused = 0;
  CHECK((verdict.receive(was_refused) && was_refused == 1));
  CHECK(put(cache, chain(2, 3)).ok());
  CHECK(cache.flush().wait().ok());

  runtime.shutdown();
  const Result<Runtime> next = Runtime::start(disk.config());
  CHECK(next.ok());
  CHECK(serves(*next->open(spec), chain(2, 3)));
  kill(child, SIGKILL);
  wait_for_child(child);
}

/// From now on this process gets `error` for the call, as under a container's filter. With a
/// `third` argument, only for calls that have it.
bool refuse_call(int call, int error, std::optional<std::uint32_t> third = std::nullopt) {
  const std::uint8_t otherwise = third ? 1 : 0;
  std::array<sock_filter, 6> filter{{
      {BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)},
      {BPF_JMP | BPF_JEQ | BPF_K, 0, 3, static_cast<std::uint32_t>(call)},
      {BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, args[2])},
      {BPF_JMP | BPF_JEQ | BPF_K, 0, otherwise, third.value_or(0)},
      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ERRNO | static_cast<std::uint32_t>(error)},
      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW},
  }};
  const sock_fprog program{filter.size(), filter.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) == 0;
}

constexpr int has_no_filters = 77;

void check_confined(int status) {
  if (status == has_no_filters) {
    WARN("this system has no seccomp filters, so nothing could be refused");
  } else {
    CHECK(status == 0);
  }
}

TEST_CASE("where io_uring or direct I/O is refused, it works and names the path that it chose") {
  const int call = GENERATE(SYS_io_uring_setup, SYS_io_uring_enter, SYS_fcntl);
  const RealDisk disk;
  const int status = in_child([&] {
    if (!(call == SYS_fcntl ? refuse_call(call, EINVAL, O_DIRECT) : refuse_call(call, EPERM))) {
      return has_no_filters;
    }
    for (const bool is_warm : {false, true}) {
      const Runtime runtime = *Runtime::start(disk.config());
      const Cache cache = *runtime.open(spec);
      if (!is_warm && !(put(cache, chain(1, 50)).ok() && cache.flush().wait().ok())) return 1;
      if (!serves(cache, chain(1, 50))) return 2;
      const Statistics::Disk path = runtime.statistics().disk;
      if (call == SYS_fcntl ? path.uses_direct_io : path.uses_io_uring) return 3;
    }
    return 0;
  });
  check_confined(status);
}

TEST_CASE("a ring that stops working gives way to plain reads and writes") {
  const RealDisk disk;
  const int error = GENERATE(EPERM, EAGAIN);
  check_confined(in_child([&] {
    const Runtime runtime = *Runtime::start(disk.config());
    const Cache cache = *runtime.open(spec);
    if (!refuse_call(SYS_io_uring_enter, error)) return has_no_filters;
    if (!put(cache, chain(1, 600)).ok() || !cache.flush().wait().ok()) return 1;
    if (!serves(cache, chain(1, 600))) return 2;
    return runtime.statistics().disk.uses_io_uring ? 3 : 0;
  }));
}

TEST_CASE("a limit on the size of files fails spills, and does not kill the host") {
  const RealDisk disk;
  CHECK(in_child([&] {
          const rlimit limit{17_MiB, 17_MiB};
          setrlimit(RLIMIT_FSIZE, &limit);
          const Runtime runtime = *Runtime::start(disk.config(1_GiB));
          const Cache cache = *runtime.open(spec);
          if (!put(cache, chain(1, 5)).ok()) return 1;
          if (cache.flush().wait().code() != Code::file_io_error) return 2;
          return serves(cache, chain(1, 5)) ? 0 : 3;
        }) == 0);
}

TEST_CASE("a path that starts with a tilde is in the home folder") {
  const RealDisk disk;
  CHECK(in_child([&] {
          setenv("HOME", disk.scratch.path().c_str(), 1);
          Config config = disk.config();
          config.disk.path = "~somebody/kv";
          if (Runtime::start(config).code() != Code::invalid_config) return 1;
          config.disk.path = "~/kv";
          return Runtime::start(config).ok() ? 0 : 2;
        }) == 0);
  CHECK(fs::is_directory(disk.scratch.path() / "kv"));
}

}  // namespace
}  // namespace kvactor::test
