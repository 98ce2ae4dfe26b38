// The kvactor program. cli/arguments declares each subcommand's flags, and cli/commands runs it.

#include <string>

#include "app/input/command_line.hpp"
#include "cli/arguments/subcommands.hpp"
#include "kvactor/runtime.hpp"
#include "tair/serve/front_end.hpp"

int main(int argc, char** argv) {
  namespace cli = kvactor::cli;
  CLI::App program("kvactor: a KV-cache runtime for LLM serving", "kvactor");
  program.set_version_flag("--version", "kvactor " + std::string(kvactor::version()),
                           "Print the version");
  kvactor::app::require_one_subcommand(program);
  cli::add_demo(program);
  cli::add_replay(program);
  cli::add_bench(program);
  cli::add_config(program);
  cli::add_serve(program, kvactor::tair::start_front_end);
  cli::add_keygen(program);
  cli::add_status(program);
  cli::add_forget(program);
  cli::add_doctor(program);
  program.footer(
      "`kvactor SUBCOMMAND --help` lists its options.\n"
      "The exit status is 0, 1 for a failure, or 2 for bad arguments or input.");
  return kvactor::app::run_program(program, argc, argv);
}
