#include "cli/replay/trace_file.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <system_error>

#include <fmt/format.h>

#include "app/input/bad_input.hpp"
#include "cli/replay/line_reader.hpp"
#include "cli/replay/trace_line.hpp"
#include "core/observe/log.hpp"

namespace kvactor::cli {

namespace {

/// An indented object starts with a brace on a line of its own, and the next brace at the start of
/// a line ends it. Any other line is a whole object.
std::string whole_object(std::string_view first_line, LineReader& lines) {
  std::string text(first_line);
  if (text.substr(0, text.find_last_not_of(" \t") + 1) != "{") return text;
  const std::size_t line_number = lines.line_number();
  while (const auto line = lines.next()) {
    text.append(" ").append(line->substr(std::min(line->find_first_not_of(" \t"), line->size())));
    if (text.size() > LineReader::max_line_bytes) {
      throw app::BadInput(fmt::format("line {}: the object is longer than the limit of {} MiB",
                                      line_number, LineReader::max_line_bytes / 1_MiB));
    }
    if (line->starts_with('}')) break;
  }
  return text;
}

}  // namespace

Trace read_trace(std::streambuf& input) {
  Trace trace;
  std::size_t without_ids = 0;
  LineReader lines(input);
  while (const auto line = lines.next()) {
    if (line->find_first_not_of(" \t") == std::string_view::npos) continue;
    const std::size_t line_number = lines.line_number();
    const auto entry = parse_trace_line(whole_object(*line, lines));
    if (!entry) throw app::BadInput(fmt::format("line {}: {}", line_number, entry.message()));
    const Key scope{0, entry->has_own_ids ? trace.requests().size() + 1 : 0};
    for (std::size_t i = 0; i < entry->requests.size(); ++i) {
      const auto& ids = entry->requests[i];
      trace.add_request(ids ? std::span(*ids) : std::span<const BlockId>(), scope, entry->reuse[i]);
      without_ids += ids ? 0 : 1;
    }
  }
  const std::size_t requests = trace.requests().size();
  if (requests == 0) throw app::BadInput("it has no requests");
  if (without_ids == requests) throw app::BadInput("it has no \"hash_ids\" field in any request");
  if (without_ids != 0) {
    core::log(LogLevel::warning, fmt::format("{} of the trace's {} requests have no \"hash_ids\", "
                                             "and count as requests without blocks",
                                             without_ids, requests));
  }
  return trace;
}

Trace read_trace_file(const std::string& path) {
  const bool piped = path == "-";
  const auto bad = [&](std::string_view problem) {
    return app::BadInput(fmt::format("{}: {}", piped ? "standard input" : path, problem));
  };
  std::filebuf file;
  if (!piped && file.open(path, std::ios::in | std::ios::binary) == nullptr) {
    throw bad(std::generic_category().message(errno));
  }
  try {
    Trace trace = read_trace(piped ? *std::cin.rdbuf() : file);
    // A file throws when a read fails, but the standard input just seems to end.
    if (piped && std::ferror(stdin) != 0) throw app::BadInput("it could not be read to its end");
    return trace;
  } catch (const app::BadInput& error) {
    throw bad(error.what());
  } catch (const std::ios::failure& error) {
    throw bad(error.code().message());
  }
}

}  // namespace kvactor::cli
