#pragma once

// What the command lines of `kvactor` and `kvactor-bench` have in common. CLI11 is slow to compile,
// so only the sources that declare arguments include this header.

#include <cerrno>
#include <cstdio>
#include <exception>
#include <string>
#include <system_error>

#include <CLI/CLI.hpp>

#include "app/input/bad_input.hpp"
#include "backends/process/standard_streams.hpp"

namespace kvactor::app {

inline constexpr int exit_failure = 1;
inline constexpr int exit_bad_input = 2;

inline void add_json_flag(CLI::App& command, bool& json) {
  command.add_flag_callback(
      "--json", [&json] { json = true; }, "Print one JSON object");
}

/// CLI11's own check would name neither a mistyped subcommand nor the choices.
inline void require_one_subcommand(CLI::App& parent) {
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

/// Parses the arguments, which runs the callback of the chosen subcommand, and returns the exit
/// status. A callback that has printed its failure itself throws `CLI::RuntimeError(status)`.
inline int run_program(CLI::App& program, int argc, char** argv) try {
  backends::occupy_closed_streams();
  program.get_formatter()->column_width(26);
  try {
    program.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    program.exit(help_or_version);
  } catch (const CLI::RuntimeError& failure) {
    return failure.get_exit_code();
  } catch (const CLI::ParseError& error) {
    throw BadInput(std::string(error.what()) + "\nRun with --help for more.");
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write the output");
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "kvactor: %s\n", error.what());
  return dynamic_cast<const BadInput*>(&error) != nullptr ? exit_bad_input : exit_failure;
}

}  // namespace kvactor::app
