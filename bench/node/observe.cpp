// What metrics and tracing cost, in instructions, which Valgrind counts over all threads.

#include <array>
#include <cstdlib>
#include <numeric>
#include <sstream>
#include <thread>

#include <fmt/format.h>

#include "app/engine/checked.hpp"
#include "app/engine/engine_memory.hpp"
#include "app/process/child.hpp"
#include "app/process/scratch_folder.hpp"
#include "bench/baselines/tool.hpp"
#include "bench/benchmarks.hpp"
#include "bench/harness/setup.hpp"
#include "runtime/wiring/node.hpp"

namespace kvactor::bench {
namespace {

constexpr std::size_t observed_blocks = 1024;
/// Far smaller than a model's, so that copying hides little.
constexpr std::uint64_t observed_block_bytes = 1_KiB;
constexpr std::size_t counted_calls = 1000;

/// The benchmark runs itself again under Valgrind. This variable tells that run which calls to
/// make: "OPERATION MODE CALLS", as numbers.
constexpr const char* workload_variable = "KVACTOR_BENCH_COUNTED";

enum Call : std::uint8_t { match, load };
enum Mode : std::uint8_t { neither, metrics, tracing };

void make_calls(int call, int mode, std::size_t calls) {
  const auto settings = config::resolve(room_for(observed_blocks, observed_block_bytes));
  const auto node =
      app::value_of(detail::Node::start(app::value_of(settings, "the configuration")), "starting");
  node->counters().counts_operations = mode != neither;
  const Runtime runtime(node);
  const Cache cache = open_cache(runtime, "observed", observed_block_bytes);
  const std::vector<Key> keys = numbered_chain(0, observed_blocks);
  const app::EngineMemory engine(observed_blocks, observed_block_bytes, 1);
  std::vector<std::size_t> pages(observed_blocks);
  std::iota(pages.begin(), pages.end(), 0);
  Options options = app::long_timeout();
  options.trace_id = "4bf92f3577b34da6a3ce929d0e0e4736";
  app::require_every_block(cache.save(keys, engine.layout().select(pages), options).wait(),
                           "the save");
  if (mode == tracing)
    app::require(runtime.start_tracing({.sink = [](const Spans&) {}}), "tracing");
  for (std::size_t done = 0; done < calls; ++done) {
    const Result<Report> report =
        call == match ? cache.match(keys, options).wait()
                      : cache.load(keys, engine.layout().select(pages), options).wait();
    if (report->blocks != observed_blocks)
      throw std::runtime_error("a call missed: " + report.message());
    // The runtime skips background work that falls behind, which would make the count vary.
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

double instructions(Call call, Mode mode, std::size_t calls) {
  const app::ScratchFolder scratch(std::filesystem::temp_directory_path());
  const std::string program = std::filesystem::read_symlink("/proc/self/exe");
  const std::filesystem::path counts = scratch.path() / "counts";
  app::Child("valgrind", [&](const app::Channel&) {
    setenv(workload_variable, fmt::format("{} {} {}", int{call}, int{mode}, calls).c_str(), 1);
    exec_with_output({"valgrind", "--tool=cachegrind", "--cache-sim=no",
                      "--cachegrind-out-file=" + counts.string(), program, "observe", "--json"},
                     scratch.path() / "output");
  }).finish();
  const std::string text = read_output(counts);
  constexpr std::string_view mark = "\nsummary: ";
  return std::stod(text.substr(text.rfind(mark) + mark.size()));
}

}  // namespace

std::vector<Row> run_observe(const Context& context) {
  if (const char* order = std::getenv(workload_variable)) {
    int call = 0;
    int mode = 0;
    std::size_t calls = 0;
    if (std::istringstream(order) >> call >> mode >> calls) make_calls(call, mode, calls);
    return {};
  }
  if (!is_on_path("valgrind")) {
    context.warn("valgrind is not installed, so no instructions are counted");
    return {};
  }
  const std::size_t calls = context.scaled(counted_calls);
  std::vector<Row> rows;
  for (const Call call : {match, load}) {
    const char* name = call == match ? "match" : "load";
    std::array<double, 3> each{};
    for (const Mode mode : {neither, metrics, tracing}) {
      context.progress(fmt::format("{}: {} of 3", name, int{mode}));
      // The difference of two runs leaves out the cost of starting and stopping.
      each.at(mode) = (instructions(call, mode, calls + 1) - instructions(call, mode, 1)) /
                      static_cast<double>(calls);
    }
    const std::string with = fmt::format("{} of {} blocks with ", name, observed_blocks);
    rows.push_back(
        cost_row(with + "metrics", "instructions", each[metrics], "without", each[neither])
            .with_target(1 / 1.02));
    rows.push_back(
        cost_row(with + "tracing too", "instructions", each[tracing], "metrics_only", each[metrics])
            .with_target(1 / 1.05));
  }
  return rows;
}

}  // namespace kvactor::bench
