// The trace files of `kvactor replay`. An input is a file.

#include <optional>
#include <sstream>

#include "app/input/bad_input.hpp"
#include "cli/replay/trace_file.hpp"
#include "cli/replay/trace_line.hpp"
#include "runtime/config/document.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace kvactor::fuzz {
namespace {

using Requests = std::vector<std::vector<Key>>;

bool is_printable(char each) {
  return each >= ' ' && each <= '~';
}

std::optional<Requests> read(std::string_view file) {
  std::stringbuf buffer{std::string(file)};
  try {
    const cli::Trace trace = cli::read_trace(buffer);
    FUZZ_CHECK(!trace.requests().empty() && trace.longest_chain() <= trace.distinct_blocks());
    return trace.requests();
  } catch (const app::BadInput& error) {
    const std::string_view message = error.what();
    FUZZ_CHECK_WITH(message.starts_with("line ") || message.starts_with("it "), message);
    FUZZ_CHECK_WITH(std::ranges::all_of(message, is_printable), message);
    return std::nullopt;
  }
}

std::string as_utf16(std::string_view ascii, bool is_big_endian) {
  std::string wide = is_big_endian ? "\xFE\xFF" : "\xFF\xFE";
  for (const char each : ascii) wide += is_big_endian ? bytes_of('\0', each) : bytes_of(each, '\0');
  return wide;
}

/// How a text was saved makes no difference.
void check_file(std::string_view file) {
  const std::optional<Requests> requests = read(file);
  const auto is_text = [](char each) { return is_printable(each) || each == '\n'; };
  if (!std::ranges::all_of(file, is_text)) return;
  std::string from_windows = "\xEF\xBB\xBF";
  for (const char each : file) from_windows += each == '\n' ? "\r\n" : std::string(1, each);
  FUZZ_CHECK(read(from_windows) == requests);
  FUZZ_CHECK(read(as_utf16(file, file.size() % 2 == 0)) == requests);
}

std::string text_of(const cli::BlockId& id) {
  return id.negative ? std::to_string(static_cast<std::int64_t>(id.bits)) : std::to_string(id.bits);
}

/// The configuration's parser, which builds a tree, is the second opinion.
void check_line(std::string_view line) {
  const auto entry = cli::parse_trace_line(line);
  const bool is_accepted = accepted(entry);
  const auto tree = config::parse_json(line, "line");
  if (!tree || !line.starts_with('{') || tree->find("requests") != nullptr) return;

  using Type = config::Node::Type;
  const config::Node* list = tree->find("hash_ids");
  if (list == nullptr || list->type == Type::null) {
    return FUZZ_CHECK(is_accepted && entry->requests.size() == 1 && !entry->requests[0]);
  }
  if (list->type != Type::list) return FUZZ_CHECK(!is_accepted);
  if (!is_accepted) {
    // Every whole number of this length has 64 bits.
    const auto is_plain_id = [](const config::Node& id) {
      return id.type == Type::number && id.text.size() <= 18 &&
             id.text.find_first_of(".eE") == std::string::npos;
    };
    return FUZZ_CHECK_WITH(!std::ranges::all_of(list->children, is_plain_id), entry.message());
  }
  FUZZ_CHECK(entry->requests.size() == 1 && entry->requests[0]);
  const auto& ids = entry->requests[0];
  FUZZ_CHECK(ids->size() == list->children.size());
  for (std::size_t i = 0; i < ids->size(); ++i) {
    const std::string& typed = list->children[i].text;
    const std::string id = text_of((*ids)[i]);
    FUZZ_CHECK_WITH(typed == id || typed == id + ".0" || (typed == "-0.0" && id == "0"), id);
  }
}

}  // namespace

std::vector<std::string> seeds() {
  const std::string plain = R"({"timestamp": 0, "hash_ids": [1, 2, 3]})";
  return {
      plain + "\n\n" + R"({"hash_ids": [1, 2, 4]})",
      R"({"hash_ids": [-9223372036854775808, 18446744073709551615, 12.0]})",
      R"({"a": {"hash_ids": [null]}, "b": ["\u00e9", true, 1e3], "hash_ids": []})",
      R"({"hash_id_scope": "local", "requests": [{"hash_ids": [1]}, {"requests": [{"t": 1}]}]})",
      "{\n  \"requests\": [\n    {\"hash_ids\": [1]}\n  ]\n}\n{\"hash_ids\": null}",
      R"({"a": NaN, "b": -Infinity, "hash_ids": [7]})",
      "\xEF\xBB\xBF" + plain + "\r\n" + plain + "\r",
      as_utf16(plain, false),
      as_utf16(plain, true),
      "\x1F\x8B",
  };
}

void run(std::string_view input) {
  check_file(input);
  check_line(Input(input).take_until("\n"));
}

}  // namespace kvactor::fuzz
