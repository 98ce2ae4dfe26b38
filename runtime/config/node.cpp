#include "runtime/config/node.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "runtime/config/text.hpp"

namespace kvactor::config {

const Node* Node::find(std::string_view member) const {
  const auto found = std::ranges::find(children, member, &Node::key);
  return found == children.end() ? nullptr : &*found;
}

Result<std::string> Node::scalar() const {
  if (type == Type::string || type == Type::number || type == Type::boolean) return text;
  return invalid(fmt::format("expected a single value, found {}", describe()));
}

Result<std::vector<std::string>> Node::items() const {
  if (type == Type::string) return split_list(text);
  if (type != Type::list) return invalid(fmt::format("expected a list, found {}", describe()));
  std::vector<std::string> texts;
  for (const Node& item : children) {
    const auto value = item.scalar();
    if (!value) return within("in the list", value);
    texts.push_back(*value);
  }
  return texts;
}

std::string Node::describe() const {
  if (type == Type::table) return "a table";
  if (type == Type::list) return "a list";
  if (type == Type::date) return "a date or time without quotes";
  return type == Type::null ? "null" : excerpt(text);
}

std::string place(std::string_view source, std::size_t line) {
  return line == 0 ? std::string(source) : fmt::format("{}, line {}", source, line);
}

Status too_deep() {
  return invalid(fmt::format("nested deeper than the limit of {} levels", max_document_levels));
}

}  // namespace kvactor::config
