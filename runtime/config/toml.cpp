#include "runtime/config/toml.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "core/observe/log.hpp"
#include "runtime/config/json.hpp"
#include "runtime/config/source.hpp"
#include "runtime/config/text.hpp"
#include "runtime/config/toml_screen.hpp"

// toml++ asserts things of its input, such as that a key follows "[", and goes on to report a
// proper error when they are false. So they must neither abort nor, under NDEBUG, be assumed.
#undef NDEBUG
#define TOML_ASSERT(condition) static_assert(true)
#define TOML_EXCEPTIONS 0
#define TOML_ENABLE_FORMATTERS 0
#include <toml++/toml.h>

namespace kvactor::config {
namespace {

Status convert(const toml::node& value, std::size_t level, std::string_view source, Node& node);

Status add_child(const toml::node& value, std::string_view key, std::size_t level,
                 std::string_view source, Node& parent) {
  Node& child = parent.children.emplace_back();
  child.key = key;
  child.line = value.source().begin.line;
  return convert(value, level + 1, source, child);
}

Status convert(const toml::node& value, std::size_t level, std::string_view source, Node& node) {
  if (!value.is_value() && level > max_document_levels) {
    return within(place(source, node.line), too_deep());
  }
  if (const auto* table = value.as_table()) {
    for (const auto& [key, member] : *table) {
      if (auto status = add_child(member, key.str(), level, source, node); !status) return status;
    }
    // The library sorts by key, but the first mistake in the file is the one to report.
    std::ranges::stable_sort(node.children, {}, &Node::line);
  } else if (const auto* list = value.as_array()) {
    node.type = Node::Type::list;
    for (const auto& item : *list) {
      if (auto status = add_child(item, {}, level, source, node); !status) return status;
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
  return invalid(fmt::format("{}: {} is not valid TOML{}: {}", place(source, number), excerpt(line),
                             unquoted ? " (text, and a number with a unit, need quotes)" : "",
                             core::printable(error.description())));
}

// TOML reads JSON's strings, numbers and lists, so those are printed as JSON.
std::string print_key(const std::string& key) {
  const auto is_bare = [](char c) {
    return c == '_' || c == '-' || (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') ||
           (c >= 'A' && c <= 'Z');
  };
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
  if (auto status = screen_toml(*text, source); !status) return status;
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
