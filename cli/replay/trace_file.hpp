#pragma once

#include <streambuf>
#include <string>

#include "cli/replay/trace.hpp"

namespace kvactor::cli {

/// Reads the requests of each JSON object in turn. Throws `BadInput`, naming the first bad line.
Trace read_trace(std::streambuf& input);

/// "-" is the standard input. The message of a `BadInput` starts with the file's name.
Trace read_trace_file(const std::string& path);

}  // namespace kvactor::cli
