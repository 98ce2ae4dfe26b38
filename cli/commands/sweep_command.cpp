#include <cerrno>
#include <filesystem>
#include <fstream>
#include <system_error>

#include <fmt/format.h>

#include "app/input/bad_input.hpp"
#include "cli/commands/commands.hpp"
#include "cli/output/reports.hpp"
#include "cli/replay/replay_setup.hpp"
#include "cli/replay/trace_file.hpp"

namespace kvactor::cli {
namespace {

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

}  // namespace kvactor::cli
