// The kvactor-bench program, which `kvactor bench` starts with its own arguments.

#include <array>
#include <string>
#include <vector>

#include <fmt/format.h>

#include "app/input/command_line.hpp"
#include "app/input/configuration.hpp"
#include "app/output/progress.hpp"
#include "bench/benchmarks.hpp"
#include "tair/bench/client_benchmark.hpp"

namespace kvactor::bench {
namespace {

constexpr std::array benchmarks{
    Benchmark{"copy", "Load and save of four models' blocks, beside memcpy", run_copy},
    Benchmark{"match", "Prefix match among 10 million blocks, beside unordered_map", run_match},
    Benchmark{"footprint", "CPU use when idle, memory over a million operations", run_footprint},
    Benchmark{"overload", "Twice the requests that can be served, beside the peak", run_overload},
    Benchmark{"scale", "Time and memory for ten times the blocks, segments or caches", run_scale},
    Benchmark{"disk", "Loads from disk and spills to it, beside fio; reopening", run_disk},
    Benchmark{"keeper", "Loads, saves and matches at a keeper, beside an own pool", run_keeper},
    Benchmark{"peer", "Loads, saves and matches in a cluster, beside UCX and Redis", run_peer},
    tair::client_benchmark,
    Benchmark{"observe", "What metrics and tracing cost, in instructions", run_observe},
    Benchmark{"gpu", "Load and save in GPU memory, beside cudaMemcpyAsync", run_gpu},
};

struct Arguments {
  Context context{.progress = {}, .warn = app::warn};
  bool json = false;
};

std::vector<Row> measure(const Benchmark& benchmark, Context context) {
  app::Progress progress;
  context.progress = [&](std::string_view text) { progress.show(text); };
  return benchmark.run(context);
}

void run(const Benchmark& benchmark, const Arguments& arguments) {
  const double scale = arguments.context.scale;
  const bool is_valid = scale > 0 && scale <= 1;
  if (!is_valid) throw app::BadInput("--scale: must be above 0 and at most 1");
  if (app::checked_settings({}).store.url) {
    throw app::BadInput(
        "store.url is set, and the benchmark's blocks would displace those in that store: unset "
        "KVACTOR_STORE_URL, or the KVACTOR_CONFIG that names it");
  }
  const std::vector<Row> rows = measure(benchmark, arguments.context);
  fmt::print("{}",
             arguments.json ? report_json(benchmark.name, scale, rows) : report_text(scale, rows));
}

void add_arguments(CLI::App& program, Arguments& arguments) {
  app::add_json_flag(program, arguments.json);
  program
      .add_option("--scale", arguments.context.scale,
                  "Run at this share of the full size (default 1)")
      ->type_name("SHARE");
  program
      .add_option("--disk", arguments.context.folder, "Where `disk` makes its files (default: .)")
      ->type_name("DIR")
      ->check(CLI::Validator(CLI::ExistingDirectory).description(""));
  app::require_one_subcommand(program);
  for (const Benchmark& benchmark : benchmarks) {
    program.add_subcommand(std::string(benchmark.name), std::string(benchmark.summary))
        ->fallthrough()
        ->footer("It takes the options that `kvactor bench --help` lists.")
        ->callback([&] { run(benchmark, arguments); });
  }
}

}  // namespace
}  // namespace kvactor::bench

int main(int argc, char** argv) {
  kvactor::bench::Arguments arguments;
  CLI::App program("Measure kvactor beside a baseline", "kvactor bench");
  kvactor::bench::add_arguments(program, arguments);
  return kvactor::app::run_program(program, argc, argv);
}
