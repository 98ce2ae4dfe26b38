#include <algorithm>
#include <array>
#include <memory>

#include <fmt/format.h>

#include "cli/arguments/flags.hpp"
#include "cli/arguments/subcommands.hpp"
#include "cli/commands/bench_command.hpp"
#include "cli/commands/replay_command.hpp"
#include "cli/commands/sweep_command.hpp"

namespace kvactor::cli {
namespace {

CLI::Option* add_sweep(CLI::App& replay, SweepOptions& options) {
  CLI::Option* sweep = replay.add_flag("--sweep")->disable_flag_override()->description(
      "Show the hit ratio by capacity, for each policy and the offline optimum");
  replay
      .add_option_function<std::string>(
          "--capacities",
          [&](const std::string& list) { options.capacities_blocks = parse_capacities(list); },
          "The capacities to sweep, in blocks (default: up to the whole trace)")
      ->type_name("N,N,...")
      ->needs(sweep);
  add_text(replay, "--plot", options.plot_file, "Draw the sweep as an SVG")
      ->type_name("FILE")
      ->needs(sweep);
  return sweep;
}

/// A sweep starts no runtime, so whatever else `replay` takes would be ignored.
void refuse_runtime_flags(const CLI::App& replay) {
  constexpr std::array allowed{"TRACE",  "--sweep",       "--capacities",
                               "--plot", "--block-bytes", "--json"};
  for (const CLI::Option* option : replay.parse_order()) {
    if (std::ranges::find(allowed, option->get_name()) != allowed.end()) continue;
    throw app::BadInput(fmt::format(
        "{} does not go with --sweep, which simulates a pool with every policy at several "
        "capacities. It takes --capacities N,N,..., --block-bytes, --plot and --json",
        option->get_name()));
  }
}

}  // namespace

void add_demo(CLI::App& program) {
  struct Arguments {
    DemoOptions demo;
    bool json = false;
  };
  const auto arguments = std::make_shared<Arguments>();
  constexpr std::uint64_t max_requests = 1'000'000;
  DemoOptions& options = arguments->demo;
  CLI::App& command =
      add_command(program, "demo", "Replay a generated chat workload", arguments->json);
  add_number(command, "--requests", {"N", config::parse_count, 1, max_requests}, options.requests,
             fmt::format("Requests to generate (default {})", options.requests));
  add_number(command, "--seed", {"N", config::parse_count, 0}, options.seed,
             fmt::format("Picks the workload (default {})", options.seed));
  command.callback([arguments] { run_demo(arguments->demo, arguments->json); });
}

void add_replay(CLI::App& program) {
  struct Arguments {
    std::string trace;
    ReplayOptions replay;
    SweepOptions sweep;
    bool json = false;
  };
  const auto arguments = std::make_shared<Arguments>();
  constexpr std::uint64_t max_nodes = 64;
  ReplayOptions& options = arguments->replay;
  CLI::App& command = add_command(
      program, "replay", "Play a request trace, and check every loaded byte", arguments->json);
  command.add_option("TRACE", arguments->trace, "A JSON object with hash_ids per line; - is stdin")
      ->type_name("")
      ->required();
  CLI::Option* capacity = add_number(command, "--capacity-blocks", count_kind,
                                     options.capacity_blocks, "Room for exactly N cached blocks");
  add_memory(command, options.config)->excludes(capacity);
  add_number(command, "--block-bytes", size_kind, options.block_bytes,
             fmt::format("A block's size (default {})", config::format_size(options.block_bytes)));
  add_number(command, "--segments", count_kind, options.segments,
             fmt::format("Segments in each block's buffers (default {})", options.segments));
  add_text(command, "--policy", options.config.memory.policy,
           "The eviction policy: adaptive or lru")
      ->type_name("NAME");
  add_disk(command, options.config);
  add_number(command, "--nodes", {"N", config::parse_count, 1, max_nodes}, options.nodes,
             "Spread the requests over N processes, each with the given room");
  add_config_file(command, options.config);
  add_trace(command, options.trace_file);
  const CLI::Option* sweep = add_sweep(command, arguments->sweep);
  command.callback([arguments, &options, &command, sweep] {
    if (sweep->count() == 0) return run_replay(arguments->trace, options, arguments->json);
    refuse_runtime_flags(command);
    run_sweep(arguments->trace, arguments->sweep, options.block_bytes, arguments->json);
  });
}

void add_bench(CLI::App& program) {
  CLI::App& command = *program.add_subcommand("bench", "Measure kvactor beside a baseline");
  // kvactor-bench parses all the arguments that follow, `--help` included.
  command.prefix_command()->set_help_flag();
  command.callback([&command] { run_bench(command.remaining()); });
}

}  // namespace kvactor::cli
