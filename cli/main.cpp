// The command line's grammar and exit statuses. CLI11 is slow to compile, so only this file has it.

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <exception>
#include <limits>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include <CLI/CLI.hpp>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include "backends/process/standard_streams.hpp"
#include "app/input/bad_input.hpp"
#include "cli/commands/replay_command.hpp"
#include "cli/commands/config_command.hpp"
#include "cli/commands/doctor_command.hpp"
#include "cli/commands/forget_command.hpp"
#include "cli/commands/keygen_command.hpp"
#include "cli/commands/status_command.hpp"
#include "cli/commands/sweep_command.hpp"
#include "cli/serve/serve_command.hpp"
#include "runtime/config/quantities.hpp"

namespace kvactor::cli {
namespace {

constexpr int exit_failure = 1;
constexpr int exit_bad_input = 2;

/// Where the parser puts what it finds.
struct Arguments {
  bool json = false;
  std::string trace;
  ReplayOptions replay;
  SweepOptions sweep;
  DemoOptions demo;
  BenchOptions bench;
  std::optional<std::string> config_file;
  ServeOptions serve;
  /// For status, forget and doctor.
  Config examined;
  bool watches = false;
  std::string forgotten_disk;
  std::optional<std::string> credential_file;
  int exit_status = 0;
};

struct NumberKind {
  const char* name;
  Result<std::uint64_t> (*parse)(std::string_view text);
  std::uint64_t least = 1;
  std::uint64_t most = std::numeric_limits<std::uint64_t>::max();
};

constexpr NumberKind size_kind{"SIZE", config::parse_size};
constexpr NumberKind count_kind{"N", config::parse_count};

/// Flags read numbers as a configuration does. CLI11 would take "010" for 8, and let "-1" wrap.
template <class Target>
CLI::Option* add_number(CLI::App& command, const std::string& flag, NumberKind kind, Target& target,
                        const std::string& help) {
  const auto store = [flag, kind, &target](const std::string& text) {
    const auto number = kind.parse(text);
    if (!number) throw BadInput(fmt::format("{}: {}", flag, number.message()));
    if (*number < kind.least) {
      throw BadInput(fmt::format("{}: must be at least {}", flag, kind.least));
    }
    if (*number > kind.most) throw BadInput(fmt::format("{}: must be at most {}", flag, kind.most));
    target = *number;
  };
  return command.add_option_function<std::string>(flag, store, help)->type_name(kind.name);
}

CLI::Option* add_text(CLI::App& command, const std::string& flag,
                      std::optional<std::string>& target, const std::string& help) {
  const auto store = [&target](const std::string& text) { target = text; };
  return command.add_option_function<std::string>(flag, store, help);
}

CLI::App& add_command(CLI::App& parent, std::string_view name, std::string_view summary,
                      Arguments& arguments) {
  CLI::App& command = *parent.add_subcommand(std::string(name), std::string(summary));
  command.add_flag_callback(
      "--json", [&arguments] { arguments.json = true; }, "Print one JSON object");
  return command;
}

CLI::Option* add_memory(CLI::App& command, Config& config) {
  return add_number(command, "--memory", {"SIZE", config::parse_size, 0}, config.memory.size,
                    "The pool's size, such as 8GiB (default: as configured)");
}

void add_disk(CLI::App& command, Config& config) {
  add_text(command, "--disk", config.disk.path,
           "A folder for the disk tier, which a later run finds warm")
      ->type_name("DIR");
  add_number(command, "--disk-size", size_kind, config.disk.size,
             "What the disk tier may take (default: as configured)");
}

void add_config_file(CLI::App& command, Config& config) {
  add_text(command, "--config", config.file, "A configuration, which the flags override")
      ->type_name("FILE");
}

void add_trace(CLI::App& command, std::optional<std::string>& file) {
  add_text(command, "--trace", file, "Write the spans there at the end, as JSON for Perfetto")
      ->type_name("FILE");
}

/// CLI11's own check would not name a mistyped command, or the choices.
void require_one_command(CLI::App& parent) {
  parent.require_subcommand(0, 1);
  parent.callback([&parent] {
    if (!parent.get_subcommands().empty()) return;
    std::string names;
    for (const CLI::App* command : parent.get_subcommands({})) {
      names += (names.empty() ? "" : ", ") + command->get_name();
    }
    throw CLI::ParseError("expected one of: " + names, exit_bad_input);
  });
}

void add_demo(CLI::App& app, Arguments& arguments) {
  constexpr std::uint64_t max_requests = 1'000'000;
  DemoOptions& options = arguments.demo;
  CLI::App& command = add_command(app, "demo", "Replay a generated chat workload", arguments);
  add_number(command, "--requests", {"N", config::parse_count, 1, max_requests}, options.requests,
             fmt::format("Requests to generate (default {})", options.requests));
  add_number(command, "--seed", {"N", config::parse_count, 0}, options.seed,
             fmt::format("Picks the workload (default {})", options.seed));
  command.callback([&] { run_demo(options, arguments.json); });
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
    throw BadInput(fmt::format(
        "{} does not go with --sweep, which simulates a pool with every policy at several "
        "capacities. It takes --capacities N,N,..., --block-bytes, --plot and --json",
        option->get_name()));
  }
}

void add_replay(CLI::App& app, Arguments& arguments) {
  constexpr std::uint64_t max_nodes = 64;
  ReplayOptions& options = arguments.replay;
  CLI::App& command =
      add_command(app, "replay", "Play a request trace, and check every loaded byte", arguments);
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
  add_text(command, "--policy", options.config.memory.policy,
           "The eviction policy: adaptive or lru")
      ->type_name("NAME");
  add_disk(command, options.config);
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

void add_bench(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, "bench", "Measure kvactor beside a baseline", arguments);
  command
      .add_option("--scale", arguments.bench.scale,
                  "Run at this share of the full size (default 1)")
      ->type_name("SHARE");
  command.add_option("--disk", arguments.bench.folder, "Where `disk` makes its files (default: .)")
      ->type_name("DIR")
      ->check(CLI::Validator(CLI::ExistingDirectory).description(""));
  require_one_command(command);
  for (const bench::Benchmark& benchmark : bench::benchmarks()) {
    command.add_subcommand(std::string(benchmark.name), std::string(benchmark.summary))
        ->fallthrough()
        ->footer("It takes the options that `kvactor bench --help` lists.")
        ->callback([&] {
          const bool valid = arguments.bench.scale > 0 && arguments.bench.scale <= 1;
          if (!valid) throw BadInput("--scale: must be above 0 and at most 1");
          run_bench(benchmark, arguments.bench, arguments.json);
        });
  }
}

void add_config(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      add_command(app, "config", "Check a configuration, and print the effective one", arguments);
  add_text(command, "FILE", arguments.config_file, "A TOML file (default: $KVACTOR_CONFIG)")
      ->type_name("");
  command.callback(
      [&] { arguments.exit_status = run_config(arguments.config_file, arguments.json); });
}

void add_cluster(CLI::App& command, Config::Cluster& cluster) {
  add_text(command, "--name", cluster.name, "The cluster's name; alone, it is one on this host")
      ->type_name("NAME");
  add_text(command, "--listen", cluster.listen, "Where other hosts reach this node")
      ->type_name("HOST:PORT");
  add_text(command, "--leader", cluster.leader, "The address of a fixed leader")
      ->type_name("HOST:PORT");
  command
      .add_option_function<std::string>(
          "--etcd",
          [&](const std::string& list) {
            std::vector<std::string> endpoints = absl::StrSplit(list, ',');
            cluster.etcd = std::move(endpoints);
          },
          "The etcd that elects the leader")
      ->type_name("HOST:PORT,...");
  add_text(command, "--credential", cluster.credential, "The cluster's PEM file, as from keygen")
      ->type_name("FILE");
}

void add_tair_service(CLI::App& serve, ServeOptions& options) {
  CLI::Option* http =
      add_text(serve, "--http", options.http, "Answer /metrics, /healthz and Tair's API there")
          ->type_name("HOST:PORT");
  add_text(serve, "--http-token-file", options.access.token_file,
           "The bearer token (default: $KVACTOR_HTTP_TOKEN)")
      ->type_name("FILE")
      ->needs(http);
  serve
      .add_flag_callback(
          "--http-no-token", [&options] { options.access.waives_token = true; },
          "Ask for no token, even beyond loopback")
      ->needs(http);
  CLI::Option* files = add_text(serve, "--file-storage", options.file_storage,
                                "Give Tair's clients file:// URIs in this shared folder")
                           ->type_name("DIR");
  add_number(serve, "--file-storage-size", size_kind, options.file_storage_bytes,
             fmt::format("What those files may add up to (default {})",
                         config::format_size(options.file_storage_bytes)))
      ->needs(files);
}

void add_serve(CLI::App& app, Arguments& arguments) {
  ServeOptions& options = arguments.serve;

  CLI::App& command =
      add_command(app, "serve", "Run a node whose blocks outlive the engines", arguments);
  add_cluster(command, options.config.cluster);
  add_memory(command, options.config);
  add_disk(command, options.config);
  add_config_file(command, options.config);
  add_tair_service(command, options);
  add_trace(command, options.trace_file);
  command.callback([&] { run_serve(options, arguments.json); });
}

void add_status(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, "status", "Show a running cluster", arguments);
  command.add_flag_callback(
      "--watch", [&] { arguments.watches = true; }, "Show it again every second");
  add_cluster(command, arguments.examined.cluster);
  add_config_file(command, arguments.examined);
  command.callback([&] { run_status(arguments.examined, arguments.watches, arguments.json); });
}

void add_forget(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      add_command(app, "forget", "Tell a cluster that a disk is gone for good", arguments);
  command.add_option("HOST:PATH", arguments.forgotten_disk, "The disk, as `incomplete` names it")
      ->type_name("")
      ->required();
  add_cluster(command, arguments.examined.cluster);
  add_config_file(command, arguments.examined);
  command.callback(
      [&] { run_forget(arguments.examined, arguments.forgotten_disk, arguments.json); });
}

void add_doctor(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      add_command(app, "doctor", "Check this host and the configuration", arguments);
  add_cluster(command, arguments.examined.cluster);
  add_memory(command, arguments.examined);
  add_disk(command, arguments.examined);
  add_config_file(command, arguments.examined);
  command.callback([&] { arguments.exit_status = run_doctor(arguments.examined, arguments.json); });
}

void add_keygen(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      add_command(app, "keygen", "Make a credential for a cluster of several hosts", arguments);
  add_text(command, "FILE", arguments.credential_file, "A new file (default: cluster.pem)")
      ->type_name("");
  command.callback(
      [&] { run_keygen(arguments.credential_file.value_or("cluster.pem"), arguments.json); });
}

int run(int argc, char** argv) {
  Arguments arguments;
  CLI::App app("kvactor: a KV-cache runtime for LLM serving", "kvactor");
  app.set_version_flag("--version", fmt::format("kvactor {}", version()), "Print the version");
  app.get_formatter()->column_width(26);
  require_one_command(app);
  add_demo(app, arguments);
  add_replay(app, arguments);
  add_bench(app, arguments);
  add_config(app, arguments);
  add_serve(app, arguments);
  add_keygen(app, arguments);
  add_status(app, arguments);
  add_forget(app, arguments);
  add_doctor(app, arguments);
  app.footer(
      "`kvactor SUBCOMMAND --help` lists its options.\n"
      "The exit status is 0, 1 for a failure, or 2 for bad arguments or input.");
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw BadInput(fmt::format("{}\nRun with --help for more.", error.what()));
  }
  if (arguments.exit_status != 0) return arguments.exit_status;
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write the output");
  }
  return 0;
}

int fail(const std::exception& error, int exit_status) {
  std::fprintf(stderr, "kvactor: %s\n", error.what());
  return exit_status;
}

}  // namespace
}  // namespace kvactor::cli

int main(int argc, char** argv) {
  namespace cli = kvactor::cli;
  kvactor::backends::occupy_closed_streams();
  try {
    return cli::run(argc, argv);
  } catch (const cli::BadInput& error) {
    return cli::fail(error, cli::exit_bad_input);
  } catch (const std::exception& error) {
    return cli::fail(error, cli::exit_failure);
  }
}
