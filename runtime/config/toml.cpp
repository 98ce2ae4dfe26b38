#include <algorithm>
#include <map>

#include <absl/strings/ascii.h>

#include "core/observe/log.hpp"
#include "runtime/config/document.hpp"
#include "runtime/config/secrets.hpp"
#include "runtime/config/text.hpp"

// toml++ asserts things of its input, such as that a key follows "[", and goes on to report a
// proper error when they are false. So they must neither abort nor, under NDEBUG, be assumed.
#undef NDEBUG
#define TOML_ASSERT(condition) static_assert(true)
#define TOML_EXCEPTIONS 0
#define TOML_ENABLE_FORMATTERS 0
#include <toml++/toml.h>

namespace kvactor::config {
namespace {

/// Refuses what toml++ cannot safely be given, and leaves `at` on it. The library puts no limit on
/// the parts of a dotted key, and then frees the tables by recursion. Its test for white space has
/// undefined behaviour on most letters outside ASCII, which TOML allows only in strings and
/// comments anyway. All other bad syntax is left for the library to report.
Status check_safe_to_parse(std::string_view text, std::size_t& at) {
  if (text.find('\r') != text.npos && text.find('\n') == text.npos) {
    return invalid("the lines end in CR alone: save the text with LF or CRLF");
  }
  std::size_t dots = 0;
  std::size_t brackets = 0;
  std::string closer;  // What ends the string or comment that `at` is in, if it is in one.
  for (; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '\n' && closer.size() < 3) {
      closer.clear();
      dots = 0;
    } else if (!closer.empty()) {
      if (text.substr(at).starts_with(closer)) {
        // The contents of a multi-line string may end in quotes of their own.
        if (closer.size() == 3) at = std::min(text.find_first_not_of(c, at), text.size()) - 1;
        closer.clear();
      } else if (c == '\\' && closer[0] == '"') {
        const auto next = text.find_first_not_of(" \t\r\n", ++at);
        if (next != text.npos && !absl::ascii_isascii(text[next])) {
          return invalid("a character outside ASCII cannot follow a backslash");
        }
      }
    } else if (c == '"' || c == '\'') {
      closer.assign(text.substr(at).starts_with(std::string(3, c)) ? 3 : 1, c);
      at += closer.size() - 1;
    } else if (!absl::ascii_isascii(c)) {
      return invalid(
          "a character outside ASCII, such as a curly quote or a no-break space, is allowed only "
          "in a comment or between straight quotes");
    } else {
      if (c == '#') closer = "\n";
      if (c == '.') ++dots;
      if (c == '=' || c == ',') dots = 0;
      if (c == '[' || c == '{') ++brackets;
      if ((c == ']' || c == '}') && brackets > 0) --brackets;
      if (dots >= max_document_levels || brackets >= max_document_levels) return too_deep();
    }
  }
  return {};
}

Status convert(const toml::node& value, std::size_t level, std::string_view source, Node& node) {
  node.line = value.source().begin.line;
  if (!value.is_value() && level > max_document_levels) {
    return within(place(source, node.line), too_deep());
  }
  if (const auto* table = value.as_table()) {
    // The library sorts by key, but the first mistake in the file is the one to report.
    std::multimap<std::size_t, std::string_view> keys_by_line;
    for (const auto& [key, member] : *table) keys_by_line.emplace(member.source().begin.line, key);
    for (const auto& [line, key] : keys_by_line) {
      Node& child = node.children.emplace_back();
      child.key = key;
      if (auto status = convert(*table->get(key), level + 1, source, child); !status) return status;
    }
  } else if (const auto* list = value.as_array()) {
    node.type = Node::Type::list;
    for (const auto& item : *list) {
      Node& child = node.children.emplace_back();
      if (auto status = convert(item, level + 1, source, child); !status) return status;
    }
  } else if (const auto* string = value.as_string()) {
    node.type = Node::Type::string;
    node.text = string->get();
  } else if (const auto* boolean = value.as_boolean()) {
    node.type = Node::Type::boolean;
    node.text = boolean->get() ? "true" : "false";
  } else if (value.is_number()) {
    node.type = Node::Type::number;
    node.text = value.is_integer() ? fmt::format("{}", value.as_integer()->get())
                                   : fmt::format("{}", value.as_floating_point()->get());
  } else {
    // A date or a time. No key takes one, but a table that is left unused may hold it.
    node.type = Node::Type::date;
  }
  return {};
}

// The parser's own words, which may quote raw text, and the line itself, which shows the key.
Status syntax_error(const toml::parse_error& error, std::string_view text,
                    std::string_view source) {
  const std::size_t number = error.source().begin.line;
  for (std::size_t skipped = 1; skipped < number; ++skipped) {
    text.remove_prefix(std::min(text.find('\n'), text.size() - 1) + 1);
  }
  const auto line = trim(text.substr(0, text.find('\n')));
  const auto equals = line.find('=');
  const auto value = equals == std::string_view::npos ? "" : trim(line.substr(equals + 1));
  const bool unquoted = value.find_first_of("\"'[{") == std::string_view::npos &&
                        value.find_first_not_of("0123456789") != std::string_view::npos &&
                        error.description().find("redefine") == std::string_view::npos;
  std::string_view hint = unquoted ? " (text, and a number with a unit, need quotes)" : "";
  if (line.starts_with('/')) hint = " (a comment starts with #, and JSON has no comments)";
  if (without_secrets(line) != line) {
    return invalid("{}: {} is not valid TOML{}", place(source, number), excerpt(line), hint);
  }
  return invalid("{}: {} is not valid TOML{}: {}", place(source, number), excerpt(line), hint,
                 core::printable(error.description()));
}

// TOML reads JSON's strings, numbers and lists, so those are printed as JSON.
std::string print_key(const std::string& key) {
  const auto is_bare = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '-'; };
  if (!key.empty() && std::ranges::all_of(key, is_bare)) return key;
  return print_json({.type = Node::Type::string, .text = key});
}

void print_table(const Node& table, const std::string& path, std::string& out) {
  const auto is_table = [](const Node& node) { return node.type == Node::Type::table; };
  if (table.children.empty() || !std::ranges::all_of(table.children, is_table)) {
    out += fmt::format("{}[{}]\n", out.empty() ? "" : "\n", path);
  }
  for (const Node& child : table.children) {
    if (!is_table(child)) out += fmt::format("{} = {}\n", print_key(child.key), print_json(child));
  }
  for (const Node& child : table.children) {
    if (is_table(child)) print_table(child, path + "." + print_key(child.key), out);
  }
}

}  // namespace

Result<Node> parse_toml(std::string_view bytes, std::string_view source) {
  const auto text = as_text(bytes, source);
  if (!text) return text.status();
  std::size_t offset = 0;
  if (const auto status = check_safe_to_parse(*text, offset); !status) {
    return within(place(source, line_at(*text, offset)), status);
  }
  const auto parsed = toml::parse(*text);
  if (!parsed) return syntax_error(parsed.error(), *text, source);
  Node root;
  if (auto status = convert(parsed.table(), 1, source, root); !status) return status;
  return root;
}

std::string print_toml(const Node& root) {
  std::string out;
  for (const Node& table : root.children) print_table(table, print_key(table.key), out);
  return out;
}

}  // namespace kvactor::config
