#include "tests/sim/campaign.hpp"

#include <array>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <sstream>

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/assert.hpp"
#include "tests/sim/simulation.hpp"
#include "tests/sim/store/must_reach.hpp"
#include "tests/sim/store/simulation.hpp"

namespace kvactor::sim {
namespace {

/// A seed takes well under a second. The second limit is for one that blocks.
constexpr rlim_t most_cpu_seconds = 60;
constexpr unsigned most_seconds = 300;

/// A campaign of this size that never gets to one of these is blind there, and fails.
constexpr std::uint64_t seeds_for_coverage = 500;
constexpr std::array must_reach{"call: begin_write",
                                "call: dropped",
                                "call: finish_write",
                                "call: flush",
                                "call: inspect",
                                "call: join_write",
                                "call: load",
                                "call: match",
                                "call: prefetch",
                                "call: remove",
                                "call: reset",
                                "call: save",
                                "call: write",
                                "code: buffers_not_released",
                                "code: cancelled",
                                "code: checksum_mismatch",
                                "code: cuda_memcpy_error",
                                "code: file_io_error",
                                "code: incomplete",
                                "code: no_space",
                                "code: not_leader",
                                "code: overloaded",
                                "code: sdk_timeout",
                                "code: session_ended",
                                "code: shut_down",
                                "code: unreachable",
                                "code: voided",
                                "fault: CUDA error",
                                "fault: crash",
                                "fault: crash inside I/O",
                                "fault: cut data path",
                                "fault: disk error",
                                "fault: drill of the fence",
                                "fault: failed copy",
                                "fault: flipped bit",
                                "fault: freeze",
                                "fault: freeze inside a copy",
                                "fault: full disk",
                                "fault: hung GPU",
                                "fault: hung disk",
                                "fault: leader change",
                                "fault: lost I/O",
                                "fault: misdirected I/O",
                                "fault: outage",
                                "fault: partition",
                                "fault: partition in one direction",
                                "fault: partition of a pair",
                                "fault: power loss",
                                "fault: shutdown",
                                "fault: silent leader",
                                "fault: slow disk",
                                "fault: stalled actor",
                                "fault: torn I/O",
                                "fault: unplugged disk",
                                "hit: disk",
                                "hit: memory",
                                "hit: peer",
                                "path: bytes from a neighbour",
                                "path: bytes from another host",
                                "path: layer announced early",
                                "path: removal ok with a node down",
                                "recovery: damage found in a stream",
                                "recovery: damage found on disk",
                                "recovery: directory rebuilt",
                                "recovery: disk returned",
                                "recovery: dropped spill",
                                "recovery: failed spill",
                                "recovery: flushed block survived",
                                "recovery: hits resumed",
                                "recovery: rejoined",
                                "recovery: restart",
                                "recovery: served alone"};

std::size_t threads() {
  const std::filesystem::directory_iterator tasks("/proc/self/task");
  return static_cast<std::size_t>(std::distance(begin(tasks), end(tasks)));
}

template <class AnySimulation>
void simulate_as(Story& story, std::uint64_t seed) {
  AnySimulation simulation(story, seed);
  const std::uint64_t history = simulation.run();
  story.require(threads() == 1, good_guest, "the runtime has started a thread of its own");
  story.tell("no violation; history {:016x}", history);
}

void simulate(Story& story, std::uint64_t seed) {
  (void)set_logging({.level = LogLevel::off});
  seed % store::seed_stride == 0 ? simulate_as<store::Simulation>(story, seed)
                                 : simulate_as<Simulation>(story, seed);
}

/// Its report is a violation, or a line for each count.
[[noreturn]] void run_child(std::uint64_t seed, int report) {
  const rlimit cpu{most_cpu_seconds, most_cpu_seconds + 1};
  setrlimit(RLIMIT_CPU, &cpu);
  alarm(most_seconds);
  const int output = memfd_create("stdout", 0);
  dup2(output, STDOUT_FILENO);

  Story story;
  story.on_violation = [report](const std::string& violation) {
    dprintf(report, "%s", violation.c_str());
    _exit(1);
  };
  simulate(story, seed);
  (void)std::fflush(stdout);
  story.require(lseek(output, 0, SEEK_END) == 0, good_guest, "something was written to stdout");
  for (const auto& [name, count] : story.counts) dprintf(report, "%lu %s\n", count, name.c_str());
  // Not `_exit`, so that a sanitizer looks for leaks.
  std::exit(0);  // NOLINT(concurrency-mt-unsafe)
}

struct Child {
  std::uint64_t seed = 0;
  int report = -1;
};

std::string take_report(const Child& child) {
  std::string text(static_cast<std::size_t>(lseek(child.report, 0, SEEK_END)), '\0');
  KVACTOR_ASSERT(pread(child.report, text.data(), text.size(), 0) == std::ssize(text));
  close(child.report);
  return text;
}

void add_counts(Counts& counts, const std::string& report) {
  std::istringstream lines(report);
  std::uint64_t count = 0;
  for (std::string name; lines >> count && std::getline(lines >> std::ws, name);)
    counts[name] += count;
}

}  // namespace

int replay(std::uint64_t seed) {
  Story story;
  story.is_told = true;
  story.on_violation = [&story](const std::string& violation) {
    story.tell("VIOLATION of {}", violation);
    _exit(1);
  };
  simulate(story, seed);
  return 0;
}

int run(const Campaign& campaign) {
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] { return std::chrono::steady_clock::now() - start; };
  std::map<pid_t, Child> children;
  Counts counts;
  std::uint64_t started = 0;
  std::uint64_t failures = 0;
  while (true) {
    while (children.size() < campaign.jobs && started < campaign.seeds &&
           failures < campaign.most_failures && elapsed() < campaign.time_limit.value_or(forever)) {
      const Child child{campaign.first_seed + campaign.stride * started++,
                        memfd_create("report", 0)};
      (void)std::fflush(stdout);
      const pid_t id = fork();
      KVACTOR_ASSERT(id >= 0 && child.report >= 0);
      if (id == 0) run_child(child.seed, child.report);
      children[id] = child;
    }
    if (children.empty()) break;
    int status = 0;
    const Child child = children.extract(wait(&status)).mapped();
    const std::string report = take_report(child);
    if (status == 0) {
      add_counts(counts, report);
      continue;
    }
    ++failures;
    fmt::print("seed {}: {}\n", child.seed,
               WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : report);
  }

  bool is_blind = false;
  if (failures == 0) {
    for (const auto& [name, count] : counts) fmt::print("{:14}  {}\n", count, name);
    std::vector<const char*> names(must_reach.begin(), must_reach.end());
    names.insert(names.end(), store::must_reach.begin(), store::must_reach.end());
    for (const char* name : names) {
      if (started < seeds_for_coverage || campaign.stride != 1 || counts.contains(name)) continue;
      fmt::print("never reached: {}\n", name);
      is_blind = true;
    }
  }
  fmt::print("{} seeds from {} in {:.0f} s: {} failed\n", started, campaign.first_seed,
             std::chrono::duration<double>(elapsed()).count(), failures);
  return failures != 0 || is_blind ? 1 : 0;
}

}  // namespace kvactor::sim
