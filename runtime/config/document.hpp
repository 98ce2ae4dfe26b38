#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "kvactor/result.hpp"

namespace kvactor::config {

constexpr std::size_t max_document_bytes = std::size_t{1} << 20U;
constexpr std::size_t max_document_levels = 32;

/// A value of a configuration, whether it was written in TOML, in JSON or in a variable. The
/// libraries' own trees cannot serve: nlohmann's has no lines, and toml++'s lacks null and uint64.
struct Node {
  enum class Type { table, list, string, number, boolean, date, null };

  Type type = Type::table;
  std::string key{};             ///< Empty for the root and for the items of a list.
  std::string text{};            ///< A string's contents, or a number or boolean as text.
  std::vector<Node> children{};  ///< A table's members, or a list's items.
  std::size_t line = 0;          ///< From 1, or 0 if the source has no lines.

  /// The member of a table with that key, or null.
  [[nodiscard]] const Node* find(std::string_view member) const;

  /// The text of a string, number or boolean: quotes around a value are optional everywhere.
  [[nodiscard]] Result<std::string> scalar() const;

  /// The items of a list of scalars, or of one string with commas.
  [[nodiscard]] Result<std::vector<std::string>> items() const;

  /// For messages: "a table", "a list", or the value.
  [[nodiscard]] std::string describe() const;
};

/// These fail on bad syntax, a key given twice or a passed limit, and name `source` and the line.
Result<Node> parse_json(std::string_view bytes, std::string_view source);
Result<Node> parse_toml(std::string_view bytes, std::string_view source);

/// Prints one line, without a line end. No text in the tree may have a control character.
std::string print_json(const Node& node);
/// As for JSON. The root must hold only tables, and no list may hold one.
std::string print_toml(const Node& root);

/// `bytes` without a byte order mark. Fails, naming `source`, if they are too many or not UTF-8.
Result<std::string_view> as_text(std::string_view bytes, std::string_view source);

/// For messages: "SOURCE, line N", or the source alone for line 0.
std::string place(std::string_view source, std::size_t line);
/// The number of the line that the byte at `offset` is on, from 1.
std::size_t line_at(std::string_view text, std::size_t offset);

/// The refusal of a document that has more than `max_document_levels`.
Status too_deep();

}  // namespace kvactor::config
