#pragma once

// Helpers for running another program as a baseline.

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace kvactor::bench {

/// How long a tool's server may take to start listening.
constexpr double start_timeout_seconds = 30;

bool is_on_path(std::string_view program);

/// For the body of a `Child`: turns this process into the program, which still dies with its
/// parent. All that it prints goes to the file `output`. Throws if it cannot be run.
[[noreturn]] void exec_with_output(std::vector<std::string> arguments,
                                   const std::filesystem::path& output);

/// What a program printed, or nothing if there is no such file.
std::string read_output(const std::filesystem::path& output);

}  // namespace kvactor::bench
