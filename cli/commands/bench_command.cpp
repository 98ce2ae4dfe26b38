#include "cli/commands/bench_command.hpp"

#include <filesystem>
#include <stdexcept>
#include <utility>

#include <fmt/format.h>

#include "app/process/child.hpp"

namespace kvactor::cli {

void run_bench(std::vector<std::string> arguments) {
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

}  // namespace kvactor::cli
