// The runtime on its real threads, inside a host process.

#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <future>
#include <latch>
#include <thread>

#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/blocks.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/eventually.hpp"
#include "tests/support/process.hpp"

namespace kvactor::test {
namespace {

using namespace std::chrono_literals;
using enum Code;
namespace fs = std::filesystem;

/// No deadline passes, however slow the machine is.
Runtime start(std::uint64_t pool_bytes = 32_MiB) {
  return *Runtime::start(
      {.memory = {.size = pool_bytes}, .timeouts = {.match = 1h, .load = 1h, .save = 1h}});
}

/// The rest of the first line that has `label` in it, or nothing.
std::optional<std::string> line_with(const fs::path& file, const std::string& label) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (const auto at = line.find(label); at != std::string::npos) {
      return line.substr(at + label.size());
    }
  }
  return std::nullopt;
}

bool has_pool() {
  return descriptors_of("kvactor-pool") != 0 || line_with("/proc/self/maps", "kvactor-pool");
}

TEST_CASE("many threads save, match, load, cancel and remove, and every byte is right") {
  const Runtime runtime = start(8_MiB);
  const std::array caches{*runtime.open(spec_of(3000)), *runtime.open(spec_of(384_KiB, 4))};
  std::atomic<int> right = 0;
  std::atomic<int> wrong = 0;
  const auto work = [&](std::uint64_t seed) {
    std::mt19937_64 random(seed);
    for (int call = 0; call < 300; ++call) {
      const Cache& cache = caches[random() % 2];
      const auto keys = random_chain(random);
      const std::size_t found = prefix(cache, keys);
      Blocks blocks(found, block_bytes_of(cache));
      const Load load = cache.load(std::span(keys).first(found), blocks);
      if (random() % 8 == 0) load.cancel();
      const Codes codes = load.wait()->codes;
      for (std::size_t i = 0; i < found; ++i) {
        if (codes[i] == ok) ++(blocks.holds(i, keys[i]) ? right : wrong);
      }
      (void)put(cache, keys, {.skip = Mask::first(found)});
      if (random() % 16 == 0) (void)cache.remove(keys).wait();
    }
  };
  {
    std::vector<std::jthread> threads(4);
    for (std::uint64_t seed = 0; seed < 4; ++seed) threads[seed] = std::jthread(work, seed);
  }
  CHECK(wrong == 0);
  CHECK(right > 0);
}

TEST_CASE("a callback that blocks holds up no other operation") {
  const Runtime runtime = start();
  const Cache cache = *runtime.open(spec_of(64));
  std::latch entered(1);
  std::latch released(1);
  cache.match(chain(1, 1)).then([&](auto /*result*/) {
    entered.count_down();
    released.wait();
  });
  entered.wait();
  CHECK(put(cache, chain(1, 2)).ok());
  CHECK(serves(cache, chain(1, 2)));
  released.count_down();
  runtime.shutdown();
}

TEST_CASE("shutdown in the middle of other threads' calls completes them all, and frees the pool") {
  for (int round = 0; round < 20; ++round) {
    Runtime runtime = start();
    const Cache cache = *runtime.open(spec_of(256_KiB));
    std::latch busy(3);
    std::atomic<int> unexpected = 0;
    const auto work = [&](std::uint64_t number) {
      Code code = put(cache, chain(number, 8)).code();
      busy.count_down();
      while (code == ok) code = put(cache, chain(number += 3, 8)).code();
      unexpected += code == shut_down ? 0 : 1;
    };
    {
      const std::array threads{std::jthread(work, 0), std::jthread(work, 1), std::jthread(work, 2)};
      busy.wait();
      CHECK(has_pool());
      runtime = Runtime();
    }
    CHECK(unexpected == 0);
    CHECK_FALSE(has_pool());
  }
}

TEST_CASE("shutdown does not wait for the end of threads that have used the runtime") {
  Runtime runtime;
  Cache cache;
  Code saved = miss;
  std::latch stopped(1);
  std::vector<std::jthread> threads;
  const auto on_lasting_thread = [&](auto work) {
    std::promise<void> done;
    const std::future<void> is_done = done.get_future();
    threads.emplace_back([&stopped, work, done = std::move(done)]() mutable {
      work();
      done.set_value();
      stopped.wait();
    });
    is_done.wait();
  };
  on_lasting_thread([&] { runtime = start(); });
  on_lasting_thread([&] { cache = *runtime.open(spec_of(4_KiB)); });
  on_lasting_thread([&] { saved = put(cache, chain(1, 2)).code(); });
  runtime.shutdown();
  stopped.count_down();
  CHECK(saved == ok);
  CHECK_FALSE(has_pool());
}

TEST_CASE("a runtime opens no socket, handles no signal and takes none") {
  const auto handled = line_with("/proc/self/status", "SigCgt:");
  const std::size_t sockets = descriptors_of("socket:");
  const Runtime runtime = start();
  REQUIRE(put(*runtime.open(spec_of(64)), chain(1, 1)).ok());
  CHECK(descriptors_of("socket:") == sockets);

  // glibc keeps the signals from 32 on for its threads.
  const auto standard = [](const auto& mask) {
    return std::stoull(*mask, nullptr, 16) % (1U << 31U);
  };
  CHECK(standard(line_with("/proc/self/status", "SigCgt:")) == standard(handled));
  int threads = 0;
  for (const auto& task : fs::directory_iterator("/proc/self/task")) {
    const auto blocked = line_with(task.path() / "status", "SigBlk:");
    if (!blocked || task.path().filename() == std::to_string(getpid())) continue;
    ++threads;
    if (standard(blocked) != 0) CHECK((standard(blocked) >> (SIGTERM - 1)) % 2 == 1);
    if (line_with(task.path() / "comm", "caf.")) CHECK(standard(blocked) != 0);
  }
  CHECK(threads >= 4);
}

TEST_CASE("a forked child has nothing of its parent's runtime, and can start its own") {
  Runtime runtime = start();
  Cache cache = *runtime.open(spec_of(1_MiB));
  const auto keys = chain(1, 8);
  REQUIRE(put(cache, keys).ok());
  WriteSession session = *cache.begin_write(chain(2, 1), 1h).wait();
  Blocks blocks(8, 1_MiB);
  Load load = cache.load(keys, blocks);

  CHECK(in_child([&] {
          if (has_pool()) return 1;
          if (load.wait()->codes != Codes(8, shut_down) || load.wait_layer(0).ok()) return 2;
          if (cache.match(keys).wait().code() != shut_down) return 3;
          if (runtime.open(spec_of(64)).code() != shut_down) return 4;
          runtime.shutdown();
          load = {};
          session = {};
          cache = {};
          runtime = start();
          cache = *runtime.open(spec_of(1_MiB));
          if (prefix(cache, keys) != 0) return 5;
          return put(cache, keys, {}, 1).ok() && serves(cache, keys, 1) ? 0 : 6;
        }) == 0);

  CHECK(load.wait().ok());
  CHECK(serves(cache, keys));
  CHECK(cache.inspect(chain(2, 1)).wait()->state(0) == PartState::being_written);
}

TEST_CASE("the host can exit with work in flight and a callback stuck, and stdout stays empty") {
  std::array<int, 2> output{};
  REQUIRE(pipe(output.data()) == 0);
  const bool is_static = GENERATE(false, true);
  CHECK(in_child([&]() -> int {
          dup2(output[1], STDOUT_FILENO);
          static Blocks blocks(8, 1_MiB);
          static Runtime destroyed_at_exit;
          Runtime never_destroyed;
          Runtime& runtime = is_static ? destroyed_at_exit : never_destroyed;
          runtime = start();
          const Cache cache = *runtime.open(spec_of(1_MiB));
          if (is_static) cache.save(chain(1, 8), blocks).then([](auto /*result*/) {});
          cache.match(chain(1, 8)).then([](auto /*result*/) { pause(); });
          std::exit(42);
        }) == 42);
  close(output[1]);
  char byte = 0;
  CHECK(read(output[0], &byte, 1) == 0);
  close(output[0]);
}

TEST_CASE("a runtime may be destroyed by its own callback") {
  CHECK(in_child([] {
          auto runtime = std::make_unique<Runtime>(start());
          const Cache cache = *runtime->open(spec_of(64));
          std::latch destroyed(1);
          cache.match(chain(1, 1)).then([&](auto /*result*/) {
            runtime = nullptr;
            destroyed.count_down();
          });
          destroyed.wait();
          return cache.match(chain(1, 1)).wait().code() == shut_down ? 0 : 1;
        }) == 0);
}

TEST_CASE("the next start ends the threads of runtimes that their own callbacks destroyed") {
  CHECK(in_child([] {
          const auto threads = [] {
            return std::stoi(*line_with("/proc/self/status", "Threads:"));
          };
          const int before = threads();
          std::array<std::promise<void>, 3> lives;
          for (std::promise<void>& destroyed : lives) {
            auto runtime = std::make_unique<Runtime>(start());
            const Cache cache = *runtime->open(spec_of(64));
            cache.match(chain(1, 1)).then([&](auto /*result*/) {
              runtime = nullptr;
              destroyed.set_value();
            });
            destroyed.get_future().wait();
          }
          const auto are_all_ended = [&] {
            start().shutdown();
            return threads() == before;
          };
          return eventually(are_all_ended) ? 0 : 1;
        }) == 0);
}

TEST_CASE("start says what it cannot do") {
  const auto huge = Runtime::start({.memory = {.size = 1'000'000_GiB}});
  CHECK(huge.code() == out_of_resources);
  CHECK_THAT(huge.message(), says("memory.size"));
  CHECK(Runtime::start({.memory = {.policy = "random"}}).code() == invalid_config);
  CHECK(huge->open(spec_of(64)).code() == invalid_argument);
}

}  // namespace
}  // namespace kvactor::test
