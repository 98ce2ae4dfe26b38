// Disaggregated serving: one process computes a prompt's blocks, and another loads them to decode.
//
//   example_prefill_decode prefill    saves the blocks, and keeps them until Enter
//   example_prefill_decode decode     loads them, from another terminal
//   example_prefill_decode            runs both
//
// The two find each other by the cluster's name. KVACTOR_CONFIG or KVACTOR_CLUSTER_* variables can
// put them on different hosts.

#include <array>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <iostream>
#include <numeric>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <kvactor/kvactor.hpp>
#include <sys/wait.h>
#include <unistd.h>

namespace {

using namespace kvactor::literals;
using namespace std::chrono_literals;

constexpr std::uint32_t block_tokens = 16;
constexpr std::size_t blocks = 32;
constexpr std::size_t block_bytes = 64_KiB;

using Memory = std::vector<std::uint64_t>;
constexpr std::size_t memory_words = blocks * block_bytes / sizeof(std::uint64_t);

void expect(bool holds, const std::string& problem) {
  if (!holds) throw std::runtime_error(problem);
}

/// What the toy model computes for the prompt.
Memory compute() {
  Memory memory(memory_words);
  std::iota(memory.begin(), memory.end(), 1);
  return memory;
}

kvactor::Buffers buffers(Memory& memory) {
  return kvactor::Buffers::contiguous(memory.data(), blocks, block_bytes);
}

/// Both processes start alike, and derive the same keys from the prompt.
struct Engine {
  explicit Engine(const kvactor::Config::Cluster& cluster) {
    // A server would keep the short default timeouts. These leave room for a slow machine.
    auto started = kvactor::Runtime::start(
        {.memory = {.size = 64_MiB},
         .timeouts = {.match = 60s, .load = 60s, .save = 60s, .peer = 30s, .join = 30s},
         .cluster = cluster});
    expect(started.ok(), started.message());
    runtime = *std::move(started);
    const auto opened = runtime.open({.model = "toy",
                                      .dtype = "u64",
                                      .block_tokens = block_tokens,
                                      .parts = {{"tp0", block_bytes}}});
    expect(opened.ok(), opened.message());
    cache = *opened;

    std::vector<std::int32_t> prompt(blocks * block_tokens);
    std::iota(prompt.begin(), prompt.end(), 1000);
    keys = cache.keys(prompt, "acme");
  }

  kvactor::Runtime runtime;
  kvactor::Cache cache;
  std::vector<kvactor::Key> keys;
};

/// The blocks are in this process's pool, so it has to stay while they are wanted.
void prefill(const kvactor::Config::Cluster& cluster, const std::function<void()>& stay) {
  const Engine engine(cluster);
  Memory memory = compute();
  const auto saved = engine.cache.save(engine.keys, buffers(memory)).wait();
  expect(saved.ok(), saved.message());
  std::cout << "prefill: saved " << blocks << " blocks\n" << std::flush;
  stay();
}

void decode(const kvactor::Config::Cluster& cluster) {
  const Engine engine(cluster);
  const auto found = engine.cache.match(engine.keys).wait();
  expect(found.ok(), found.message());
  expect(found->blocks == blocks, "the prompt is not cached: is the prefill process running?");

  Memory memory(memory_words);
  const auto loaded = engine.cache.load(engine.keys, buffers(memory)).wait();
  expect(loaded.ok(), loaded.message());
  expect(memory == compute(), "the blocks hold wrong values");
  expect(engine.runtime.statistics().hits.peer == blocks, "not every block came from a peer");
  std::cout << "decode: loaded " << blocks << " blocks from a peer\n" << std::flush;
}

int exit_status_of(const std::function<void()>& body) {
  try {
    body();
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::cerr << "prefill_decode: " << error.what() << '\n';
    return EXIT_FAILURE;
  }
}

/// This process prefills, and a child decodes once it is told to.
void run_both(const kvactor::Config::Cluster& cluster) {
  std::array<int, 2> saved{};
  expect(pipe(saved.data()) == 0, "cannot make a pipe");
  char byte = 0;
  const pid_t child = fork();
  expect(child >= 0, "cannot fork");
  if (child == 0) {
    close(saved[1]);
    if (read(saved[0], &byte, 1) != 1) _exit(EXIT_FAILURE);
    _exit(exit_status_of([&] { decode(cluster); }));
  }
  prefill(cluster, [&] {
    int status = -1;
    if (write(saved[1], &byte, 1) == 1) waitpid(child, &status, 0);
    expect(status == 0, "the decode process failed");
  });
}

int run_both_in_private() {
  std::string folder = std::filesystem::temp_directory_path() / "kvactor-example-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) {
    std::cerr << "prefill_decode: cannot make " << folder << '\n';
    return EXIT_FAILURE;
  }
  const int status = exit_status_of(
      [&] { run_both({.name = "example-" + std::to_string(getpid()), .folder = folder}); });
  std::filesystem::remove_all(folder);
  return status;
}

/// A field that is set here would override the user's configuration.
kvactor::Config::Cluster shared_cluster() {
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string_view text = *variable;
    if (text.starts_with("KVACTOR_CONFIG=") || text.starts_with("KVACTOR_CLUSTER_")) return {};
  }
  return {.name = "prefill-decode"};
}

void wait_for_enter() {
  std::cout << "Run `example_prefill_decode decode` now. Enter ends this process.\n" << std::flush;
  std::cin.get();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc == 1) return run_both_in_private();
  const std::string_view role = argc == 2 ? argv[1] : "";
  if (role == "prefill") return exit_status_of([] { prefill(shared_cluster(), wait_for_enter); });
  if (role == "decode") return exit_status_of([] { decode(shared_cluster()); });
  std::cerr << "usage: example_prefill_decode [prefill | decode]\n";
  return 2;
}
