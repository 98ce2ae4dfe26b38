#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <limits>
#include <string>
#include <thread>
#include <vector>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/memory/memory_limit.hpp"
#include "backends/memory/shared_memory.hpp"
#include "kvactor/units.hpp"
#include "tests/support/bytes.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/process.hpp"

namespace kvactor::test {
namespace {

namespace fs = std::filesystem;
using backends::map_shared_memory;

/// This process's descriptors of pools.
std::vector<fs::path> pool_descriptors() {
  std::vector<fs::path> found;
  for (const auto& entry : fs::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    if (fs::read_symlink(entry, closed).string().starts_with("/memfd:kvactor-pool")) {
      found.push_back(entry);
    }
  }
  return found;
}

bool is_mapped(std::byte* page) {
  unsigned char resident = 0;
  return mincore(page, 1, &resident) == 0;
}

/// Whether `check` returns true in a forked child.
template <class Check>
bool holds_in_child(Check check) {
  const pid_t child = fork();
  if (child == 0) _exit(check() ? 0 : 1);
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

TEST_CASE("a pool is exactly its size, aligned, all zeros, and leaves nothing behind") {
  const std::uint64_t size_bytes = GENERATE(std::uint64_t{1}, 4_KiB, 2_MiB, 3_MiB + 5);
  auto memory = map_shared_memory(size_bytes);
  REQUIRE(memory.ok());
  const std::span<std::byte> bytes = (*memory)->bytes();
  CHECK(bytes.size() == size_bytes);
  CHECK(reinterpret_cast<std::uintptr_t>(bytes.data()) % 2_MiB == 0);
  CHECK(all_are(bytes, std::byte{0}));
  REQUIRE(pool_descriptors().size() == 1);
  CHECK(fs::file_size(pool_descriptors().front()) == size_bytes);

  (*memory).reset();
  CHECK_FALSE(is_mapped(bytes.data()));
  CHECK(pool_descriptors().empty());
}

TEST_CASE("a pool of no bytes takes nothing from the system") {
  const auto memory = map_shared_memory(0);
  REQUIRE(memory.ok());
  CHECK((*memory)->bytes().empty());
  CHECK_FALSE((*memory)->fault_in_next());
  CHECK(pool_descriptors().empty());
}

TEST_CASE("faulting a pool in makes all of it resident, and keeps what was written before") {
  constexpr std::size_t size_bytes = 5_MiB + 100;
  const auto memory = map_shared_memory(size_bytes);
  REQUIRE(memory.ok());
  const std::span<std::byte> bytes = (*memory)->bytes();
  std::vector<std::byte> expected(size_bytes);
  for (const std::size_t at : {0_KiB, 2_MiB - 1, 2_MiB, 3_MiB + 7, size_bytes - 1}) {
    bytes[at] = expected[at] = std::byte{0x5A};
  }

  for (int stretch = 0; (*memory)->fault_in_next(); ++stretch) REQUIRE(stretch < 100);
  CHECK_FALSE((*memory)->fault_in_next());
  std::vector<unsigned char> resident(size_bytes / sysconf(_SC_PAGESIZE) + 1);
  REQUIRE(mincore(bytes.data(), size_bytes, resident.data()) == 0);
  CHECK(std::ranges::all_of(resident, [](unsigned char page) { return (page & 1U) != 0; }));
  CHECK(same_bytes(bytes, expected));
}

TEST_CASE("a pool that would get the host killed is refused") {
  SECTION("larger than its memory") {
    const auto memory = map_shared_memory(
        GENERATE(backends::memory_limit_bytes(), std::numeric_limits<std::uint64_t>::max()));
    CHECK(memory.code() == Code::out_of_resources);
    CHECK_THAT(memory.message(), says("memory.size"));
    CHECK(pool_descriptors().empty());
  }
  SECTION("larger than its files may be") {
    CHECK(holds_in_child([] {
      const rlimit limit{1_MiB, 1_MiB};
      return setrlimit(RLIMIT_FSIZE, &limit) == 0 && map_shared_memory(1_MiB).ok() &&
             map_shared_memory(1_MiB + 1).code() == Code::out_of_resources;
    }));
  }
}

TEST_CASE("a forked child has neither the pool nor its descriptor, and can map its own") {
  const auto memory = map_shared_memory(4_MiB);
  REQUIRE(memory.ok());
  const std::span<std::byte> bytes = (*memory)->bytes();
  bytes[0] = std::byte{1};

  CHECK(holds_in_child([&] { return !is_mapped(bytes.data()); }));
  CHECK(holds_in_child([] { return pool_descriptors().empty(); }));
  CHECK(holds_in_child([] { return map_shared_memory(1_MiB).ok(); }));
  CHECK(bytes[0] == std::byte{1});
  CHECK(pool_descriptors().size() == 1);
}

TEST_CASE("a forked child keeps a descriptor whose number was once a pool's") {
  auto memory = map_shared_memory(4_KiB);
  REQUIRE(memory.ok());
  const int number = std::stoi(pool_descriptors().at(0).filename());
  (*memory).reset();

  REQUIRE(dup2(STDERR_FILENO, number) == number);
  CHECK(holds_in_child([&] { return fcntl(number, F_GETFD) != -1; }));
  close(number);
}

/// A folder that stands for "/".
class FakeRoot {
 public:
  FakeRoot() : folder_(fs::temp_directory_path() / "kvactor-cgroup-XXXXXX") {
    REQUIRE(mkdtemp(folder_.data()) != nullptr);
  }
  FakeRoot(const FakeRoot&) = delete;
  FakeRoot& operator=(const FakeRoot&) = delete;
  ~FakeRoot() {
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
  }

  void write(const fs::path& file, const std::string& text) const {
    fs::create_directories((folder_ / file).parent_path());
    std::ofstream(folder_ / file) << text << '\n';
  }
  [[nodiscard]] std::uint64_t limit() const { return backends::memory_limit_bytes(folder_); }
  [[nodiscard]] Result<backends::MemoryClaim> claim(std::uint64_t size_bytes) const {
    return backends::MemoryClaim::make(size_bytes, folder_);
  }

 private:
  std::string folder_;
};

TEST_CASE("the memory limit is the lowest from the process's group up to the root") {
  const FakeRoot root;
  SECTION("in cgroup v2") {
    root.write("proc/self/cgroup", "0::/pods/engine/worker");
    root.write("sys/fs/cgroup/pods/memory.max", "9000");
    root.write("sys/fs/cgroup/pods/engine/memory.max", "5000");
    root.write("sys/fs/cgroup/pods/engine/worker/memory.max", "max");
    root.write("sys/fs/cgroup/pods/other/memory.max", "1000");
  }
  SECTION("in a container with a cgroup namespace") {
    root.write("proc/self/cgroup", "0::/");
    root.write("sys/fs/cgroup/memory.max", "5000");
  }
  SECTION("in cgroup v1") {
    root.write("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/engine\n0::/");
    root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712");
    root.write("sys/fs/cgroup/memory/engine/memory.limit_in_bytes", "5000");
    root.write("sys/fs/cgroup/memory/other/memory.limit_in_bytes", "1000");
  }
  SECTION("in a container that sees only its own group, under the host's name for it") {
    root.write("proc/self/cgroup", "4:memory:/docker/1234");
    root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000");
  }
  CHECK(root.limit() == 5000);
}

TEST_CASE("without a lower limit that it can read, the process can have the machine's memory") {
  const FakeRoot root;
  const auto machine_bytes =
      static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  CHECK(root.limit() == machine_bytes);

  root.write("proc/self/cgroup", "not a group\n0::/engine");
  for (const char* text : {"max", "", "9223372036854771712", "99999999999999999999999"}) {
    CAPTURE(text);
    root.write("sys/fs/cgroup/engine/memory.max", text);
    CHECK(root.limit() == machine_bytes);
  }
}

TEST_CASE("pools under one limit count each other, for as long as they exist") {
  const FakeRoot root;
  root.write("sys/fs/cgroup/pod/memory.max", std::to_string(100_MiB));
  root.write("sys/fs/cgroup/pod/a/memory.max", std::to_string(90_MiB));
  root.write("proc/self/cgroup", "0::/pod/a");
  auto first = root.claim(30_MiB);
  const auto second = root.claim(40_MiB);
  REQUIRE((first.ok() && second.ok()));

  const auto refused = root.claim(20_MiB);
  CHECK(refused.code() == Code::out_of_resources);
  CHECK_THAT(refused.message(),
             says("memory.size") && says("2 other pools") && says(std::to_string(70_MiB)));
  root.write("proc/self/cgroup", "0::/pod/b");
  CHECK(root.claim(20_MiB).ok());
  CHECK_FALSE(root.claim(30_MiB).ok());
  root.write("proc/self/cgroup", "0::/other");
  CHECK(root.claim(200_MiB).ok());

  root.write("proc/self/cgroup", "0::/pod/a");
  *first = {};
  CHECK(root.claim(45_MiB).ok());
}

TEST_CASE("of eight ranks that start at once, only as many get a pool as fit together") {
  const FakeRoot root;
  root.write("proc/self/cgroup", "0::/");
  root.write("sys/fs/cgroup/memory.max", std::to_string(100_MiB));
  std::array<int, 2> verdicts{};
  REQUIRE(pipe(verdicts.data()) == 0);
  std::vector<pid_t> ranks;
  while (ranks.size() < 8) {
    ranks.push_back(start_child([&] {
      const auto claim = root.claim(30_MiB);
      return write(verdicts[1], claim ? "y" : "n", 1) == 1 ? pause() : 1;
    }));
  }
  int pools = 0;
  char verdict = 0;
  for (int rank = 0; rank < 8 && read(verdicts[0], &verdict, 1) == 1; ++rank) {
    pools += verdict == 'y' ? 1 : 0;
  }
  CHECK(pools == 3);

  for (const pid_t rank : ranks) {
    kill(rank, SIGKILL);
    wait_for_child(rank);
  }
  for (const int end : verdicts) close(end);
  CHECK(root.claim(99_MiB).ok());
}

TEST_CASE("a pool counts against the process's real limit") {
  const auto pool = map_shared_memory(4_MiB);
  const auto refused = map_shared_memory(backends::memory_limit_bytes() - 2_MiB);
  CHECK_THAT(refused.message(), says("other pools"));
}

TEST_CASE("a neighbour waits for a pool's owner to fault it in, but not for ever") {
  const bool is_owner_stalled = GENERATE(false, true);
  const auto owner = map_shared_memory(8_MiB, 4_KiB);
  REQUIRE(owner.ok());
  const auto neighbour =
      backends::map_borrowed_memory((*owner)->descriptor(), (*owner)->index()->descriptor(), true);
  REQUIRE(neighbour.ok());

  const auto limit = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  const std::jthread warmer([&] { (*owner)->fault_in_front(is_owner_stalled ? 0 : 8_MiB); });
  (*neighbour)->fault_in_front(8_MiB);
  unsigned char state = 0;
  REQUIRE(mincore(&(*owner)->bytes()[8_MiB - 4_KiB], 1, &state) == 0);
  const bool is_faulted_in = (state & 1U) != 0;
  CHECK((is_faulted_in || std::chrono::steady_clock::now() >= limit));
  CHECK_FALSE((is_faulted_in && is_owner_stalled));
}

}  // namespace
}  // namespace kvactor::test
