// The subcommands that play a trace: replay, its sweep, and demo.

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <system_error>

#include <fmt/format.h>

#include "app/input/configuration.hpp"
#include "app/output/figures.hpp"
#include "app/output/progress.hpp"
#include "app/process/resources.hpp"
#include "cli/commands/commands.hpp"
#include "cli/output/reports.hpp"
#include "cli/output/span_file.hpp"
#include "cli/replay/chat_workload.hpp"
#include "cli/replay/replay.hpp"
#include "cli/replay/trace_file.hpp"

namespace kvactor::cli {
namespace {

// Less room than the conversations need in all, so that the demo evicts as a real cache does.
constexpr std::uint64_t demo_capacity_blocks = 2048;
constexpr std::uint64_t demo_block_bytes = 128_KiB;
constexpr std::uint64_t demo_segments = 16;

void report(const ReplayStats& stats, bool json) {
  fmt::print("{}", json ? replay_json(stats) : replay_text(stats));
  if (!stats.flush_error.empty()) app::warn("the last flush has failed: " + stats.flush_error);
  if (stats.wrong_blocks > 0) {
    throw std::runtime_error(
        fmt::format("{} blocks were loaded with wrong bytes", app::grouped(stats.wrong_blocks)));
  }
}

std::ofstream open_plot(const std::string& plot_path, const std::string& trace_path) {
  if (plot_path == "-") throw app::BadInput("--plot: needs a file, since the table is on stdout");
  std::error_code missing;
  if (std::filesystem::equivalent(plot_path, trace_path == "-" ? "/dev/stdin" : trace_path,
                                  missing)) {
    throw app::BadInput(fmt::format("--plot: {} is the trace itself", plot_path));
  }
  std::ofstream file(plot_path);
  if (!file) {
    throw app::BadInput(fmt::format("--plot: cannot write {}: {}", plot_path,
                                    std::generic_category().message(errno)));
  }
  return file;
}

}  // namespace

void run_replay(const std::string& path, const ReplayOptions& options, bool json) {
  const Trace trace = read_trace_file(path);
  std::optional<SpanFile> output;
  if (options.trace_file) {
    std::error_code ignored;
    if (std::filesystem::equivalent(path, *options.trace_file, ignored)) {
      throw app::BadInput(
          "--trace names the file to write the spans to, and not the trace to replay");
    }
    output.emplace(*options.trace_file);
  }
  std::string events;
  ReplayStats stats;
  if (options.nodes) {
    stats = replay_on_nodes(trace, options, events);
  } else {
    const ReplayTarget target = start_replay_target(trace, options);
    stats = replay(trace, target, options.segments);
    events = events_of(*target.runtime.stop_tracing());
  }
  if (output) output->write(events);
  report(stats, json);
}

void run_sweep(const std::string& path, const SweepOptions& options, std::uint64_t block_bytes,
               bool json) {
  check_block_bytes(block_bytes);
  const Trace trace = read_trace_file(path);
  // The plot's file is opened first, so that a wrong path fails before the long simulation.
  std::ofstream plot = options.plot_file ? open_plot(*options.plot_file, path) : std::ofstream();
  const Sweep result = sweep(trace, options.capacities_blocks, block_bytes);
  if (options.plot_file) {
    plot << sweep_svg(
        result, path == "-" ? "standard input" : std::filesystem::path(path).filename().string());
    plot.close();
    if (!plot) {
      throw std::system_error(errno, std::generic_category(), "cannot write " + *options.plot_file);
    }
  }
  if (json) {
    fmt::print("{}", sweep_json(result));
  } else {
    fmt::print("{}{}\n", sweep_text(result),
               options.plot_file ? fmt::format("The plot is in {}.", *options.plot_file)
                                 : "--plot FILE draws this as an SVG.");
  }
}

void run_demo(const DemoOptions& options, bool json) {
  const Trace trace = generate_chat(options.requests, options.seed);
  const ReplayTarget target = start_replay_target(trace, {.capacity_blocks = demo_capacity_blocks,
                                                          .block_bytes = demo_block_bytes,
                                                          .segments = demo_segments});
  if (!json) {
    fmt::print(
        "A chat service, in which every turn sends its whole conversation again. Each request\n"
        "finds its cached prefix, loads it into paged memory, and saves the blocks that are new.\n"
        "The cache has room for {} of the {} distinct blocks, each {} in {} segments.\n\n",
        app::grouped(demo_capacity_blocks), app::grouped(trace.distinct_blocks()),
        app::rounded_size(demo_block_bytes), demo_segments);
  }
  {
    // A server faults its pool in only once, so that cost would distort the figures of so short a
    // run.
    app::Progress progress;
    progress.show("faulting the pool in");
    app::wait_until_quiet();
  }
  report(replay(trace, target, demo_segments), json);
}

}  // namespace kvactor::cli
