#include "cli/trace_file.hpp"

#include <cerrno>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <system_error>

#include <fmt/format.h>

#include "cli/bad_input.hpp"
#include "cli/line_reader.hpp"
#include "cli/trace_line.hpp"

namespace kvactor::cli {

Trace read_trace(std::streambuf& input) {
  Trace trace;
  LineReader lines(input);
  while (const auto line = lines.next()) {
    if (line->find_first_not_of(" \t") == std::string_view::npos) continue;
    const auto ids = parse_trace_line(*line);
    if (!ids) throw BadInput(fmt::format("line {}: {}", lines.line_number(), ids.message()));
    trace.add_request(*ids);
  }
  if (trace.requests().empty()) throw BadInput("it has no requests");
  return trace;
}

Trace read_trace_file(const std::string& path) {
  const bool piped = path == "-";
  const auto bad = [&](std::string_view problem) {
    return BadInput(fmt::format("{}: {}", piped ? "standard input" : path, problem));
  };
  std::filebuf file;
  if (!piped && file.open(path, std::ios::in | std::ios::binary) == nullptr) {
    throw bad(std::generic_category().message(errno));
  }
  try {
    Trace trace = read_trace(piped ? *std::cin.rdbuf() : file);
    // A file throws when a read fails, but the standard input just seems to end.
    if (piped && std::ferror(stdin) != 0) throw BadInput("it could not be read to its end");
    return trace;
  } catch (const BadInput& error) {
    throw bad(error.what());
  } catch (const std::ios::failure& error) {
    throw bad(error.code().message());
  }
}

}  // namespace kvactor::cli
