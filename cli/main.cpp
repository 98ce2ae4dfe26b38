// The kvactor program. This file declares each subcommand's flags, and cli/commands runs it.

#include <algorithm>
#include <array>
#include <filesystem>

#include "app/process/child.hpp"
#include "cli/commands/commands.hpp"
#include "cli/flags.hpp"
#include "cli/replay/replay_setup.hpp"
#include "cli/replay/sweep.hpp"
#include "tair/serve/front_end.hpp"

namespace kvactor::cli {
namespace {

/// Where the flags are stored. Only one subcommand runs, so they can share fields.
struct Arguments {
  bool json = false;
  Config config;
  std::optional<std::string> file;
  std::string trace;
  std::string forgotten_disk;
  bool watches = false;
  DemoOptions demo;
  ReplayOptions replay;
  SweepOptions sweep;
  ServeOptions serve;
};

/// Adds a subcommand that takes `--json`.
CLI::App& add_command(CLI::App& program, const std::string& name, const std::string& summary,
                      Arguments& arguments) {
  CLI::App& command = *program.add_subcommand(name, summary);
  app::add_json_flag(command, arguments.json);
  return command;
}

void exit_unless_zero(int exit_status) {
  if (exit_status != 0) throw CLI::RuntimeError(exit_status);
}

void add_demo(CLI::App& program, Arguments& arguments) {
  constexpr std::uint64_t max_requests = 1'000'000;
  DemoOptions& options = arguments.demo;
  CLI::App& command = add_command(program, "demo", "Replay a generated chat workload", arguments);
  add_number(command, "--requests", {"N", config::parse_count, 1, max_requests}, options.requests,
             fmt::format("Requests to generate (default {})", options.requests));
  add_number(command, "--seed", {"N", config::parse_count, 0}, options.seed,
             fmt::format("Picks the workload (default {})", options.seed));
  command.callback([&] { run_demo(arguments.demo, arguments.json); });
}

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
  add_text(replay, "--plot", "FILE", options.plot_file, "Draw the sweep as an SVG")->needs(sweep);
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

void add_replay(CLI::App& program, Arguments& arguments) {
  constexpr std::uint64_t max_nodes = 64;
  ReplayOptions& options = arguments.replay;
  CLI::App& command = add_command(program, "replay",
                                  "Play a request trace, and check every loaded byte", arguments);
  command.add_option("TRACE", arguments.trace, "A JSON object with hash_ids per line; - is stdin")
      ->type_name("")
      ->required();
  CLI::Option* capacity = add_number(command, "--capacity-blocks", count_kind,
                                     options.capacity_blocks, "Room for exactly N cached blocks");
  add_memory(command, options.config)->excludes(capacity);
  add_number(command, "--block-bytes", size_kind, options.block_bytes,
             fmt::format("A block's size (default {})", config::format_size(options.block_bytes)));
  add_number(command, "--segments", count_kind, options.segments,
             fmt::format("Segments in each block's buffers (default {})", options.segments));
  add_text(command, "--policy", "NAME", options.config.memory.policy,
           "The eviction policy: adaptive or lru");
  add_disk(command, options.config);
  add_store(command, options.config);
  add_number(command, "--nodes", {"N", config::parse_count, 1, max_nodes}, options.nodes,
             "Spread the requests over N processes, each with the given room");
  add_config_file(command, options.config);
  add_trace(command, options.trace_file);
  const CLI::Option* sweep = add_sweep(command, arguments.sweep);
  command.callback([&, sweep] {
    if (sweep->count() == 0) return run_replay(arguments.trace, options, arguments.json);
    refuse_runtime_flags(command);
    run_sweep(arguments.trace, arguments.sweep, options.block_bytes, arguments.json);
  });
}

/// Replaces this process with kvactor-bench, which is in the same folder as this program.
[[noreturn]] void exec_bench(std::vector<std::string> arguments) {
  const std::string program =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("kvactor-bench");
  if (!std::filesystem::exists(program)) {
    throw std::runtime_error(
        fmt::format("the benchmarks are a program of their own, and {} is missing: install it "
                    "beside kvactor, or run ./dev build in a checkout",
                    program));
  }
  arguments.insert(arguments.begin(), program);
  app::exec(std::move(arguments));
}

void add_bench(CLI::App& program) {
  CLI::App& command = *program.add_subcommand("bench", "Measure kvactor beside a baseline");
  // kvactor-bench parses all the arguments that follow, `--help` included.
  command.prefix_command()->set_help_flag();
  command.callback([&command] { exec_bench(command.remaining()); });
}

void add_config(CLI::App& program, Arguments& arguments) {
  CLI::App& command = add_command(program, "config",
                                  "Check a configuration, and print the effective one", arguments);
  add_text(command, "FILE", "", arguments.file, "A TOML file (default: $KVACTOR_CONFIG)");
  command.callback([&] { exit_unless_zero(run_config(arguments.file, arguments.json)); });
}

void add_front_end(CLI::App& serve, ServeOptions& options) {
  CLI::Option* http = add_text(serve, "--http", "HOST:PORT", options.http,
                               "Answer /metrics, /healthz and Tair's API there");
  add_text(serve, "--http-token-file", "FILE", options.access.token_file,
           "The bearer token (default: $KVACTOR_HTTP_TOKEN)")
      ->needs(http);
  serve
      .add_flag_callback(
          "--http-no-token", [&options] { options.access.waives_token = true; },
          "Ask for no token, even beyond loopback")
      ->needs(http);
  CLI::Option* files = add_text(serve, "--file-storage", "DIR", options.file_storage,
                                "Give Tair's clients file:// URIs in this shared folder");
  add_number(serve, "--file-storage-size", size_kind, options.file_storage_bytes,
             fmt::format("What those files may add up to (default {})",
                         config::format_size(options.file_storage_bytes)))
      ->needs(files);
}

void add_serve(CLI::App& program, Arguments& arguments) {
  ServeOptions& options = arguments.serve;

  CLI::App& command =
      add_command(program, "serve", "Run a node whose blocks outlive the engines", arguments);
  add_cluster(command, options.config.cluster);
  add_memory(command, options.config);
  add_disk(command, options.config);
  add_store(command, options.config);
  add_config_file(command, options.config);
  add_front_end(command, options);
  add_trace(command, options.trace_file);
  command.callback([&] { run_serve(arguments.serve, tair::start_front_end, arguments.json); });
}

void add_keygen(CLI::App& program, Arguments& arguments) {
  CLI::App& command =
      add_command(program, "keygen", "Make a credential for a cluster of several hosts", arguments);
  add_text(command, "FILE", "", arguments.file, "A new file (default: cluster.pem)");
  command.callback([&] { run_keygen(arguments.file.value_or("cluster.pem"), arguments.json); });
}

void add_status(CLI::App& program, Arguments& arguments) {
  CLI::App& command = add_command(program, "status", "Show a running cluster", arguments);
  command.add_flag_callback(
      "--watch", [&] { arguments.watches = true; }, "Show it again every second");
  add_cluster(command, arguments.config.cluster);
  add_config_file(command, arguments.config);
  command.callback([&] { run_status(arguments.config, arguments.watches, arguments.json); });
}

void add_forget(CLI::App& program, Arguments& arguments) {
  CLI::App& command =
      add_command(program, "forget", "Tell a cluster that a disk is gone for good", arguments);
  command.add_option("HOST:PATH", arguments.forgotten_disk, "The disk, as `incomplete` names it")
      ->type_name("")
      ->required();
  add_cluster(command, arguments.config.cluster);
  add_folders(command, arguments.config,
              "Tell this folder of a stopped runtime, and not a cluster");
  add_config_file(command, arguments.config);
  command.callback([&] { run_forget(arguments.config, arguments.forgotten_disk, arguments.json); });
}

void add_doctor(CLI::App& program, Arguments& arguments) {
  CLI::App& command =
      add_command(program, "doctor", "Check this host and the configuration", arguments);
  add_cluster(command, arguments.config.cluster);
  add_memory(command, arguments.config);
  add_disk(command, arguments.config);
  add_store(command, arguments.config);
  add_config_file(command, arguments.config);
  command.callback([&] { exit_unless_zero(run_doctor(arguments.config, arguments.json)); });
}

}  // namespace
}  // namespace kvactor::cli

int main(int argc, char** argv) {
  namespace cli = kvactor::cli;
  cli::Arguments arguments;
  CLI::App program("kvactor: a KV-cache runtime for LLM serving", "kvactor");
  program.set_version_flag("--version", "kvactor " + std::string(kvactor::version()),
                           "Print the version");
  kvactor::app::require_one_subcommand(program);
  cli::add_demo(program, arguments);
  cli::add_replay(program, arguments);
  cli::add_bench(program);
  cli::add_config(program, arguments);
  cli::add_serve(program, arguments);
  cli::add_keygen(program, arguments);
  cli::add_status(program, arguments);
  cli::add_forget(program, arguments);
  cli::add_doctor(program, arguments);
  program.footer(
      "`kvactor SUBCOMMAND --help` lists its options.\n"
      "The exit status is 0, 1 for a failure, or 2 for bad arguments or input.");
  return kvactor::app::run_program(program, argc, argv);
}
