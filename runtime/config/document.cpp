#include "runtime/config/document.hpp"

#include <algorithm>

#include <utf8cpp/utf8.h>

#include "kvactor/units.hpp"
#include "runtime/config/text.hpp"

namespace kvactor::config {

const Node* Node::find(std::string_view member) const {
  const auto found = std::ranges::find(children, member, &Node::key);
  return found == children.end() ? nullptr : &*found;
}

Result<std::string> Node::scalar() const {
  if (type == Type::string || type == Type::number || type == Type::boolean) return text;
  return invalid("expected a single value, found {}", describe());
}

Result<std::vector<std::string>> Node::items() const {
  if (type == Type::string) return split_list(text);
  if (type != Type::list) return invalid("expected a list, found {}", describe());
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

Result<std::string_view> as_text(std::string_view bytes, std::string_view source) {
  if (bytes.size() > max_document_bytes) {
    return invalid("{}: larger than the limit of {} MiB for a configuration", source,
                   max_document_bytes / 1_MiB);
  }
  while (utf8::starts_with_bom(bytes.begin(), bytes.end())) bytes.remove_prefix(sizeof utf8::bom);
  const auto refuse = [&](std::size_t offset, std::string_view cause) {
    return invalid("{}: {}: save it as UTF-8", place(source, line_at(bytes, offset)), cause);
  };
  if (const auto nul = bytes.find('\0'); nul != bytes.npos) {
    return refuse(nul, "a NUL byte, so this is UTF-16, UTF-32 or not text");
  }
  const auto bad = utf8::find_invalid(bytes.begin(), bytes.end());
  if (bad == bytes.end()) return bytes;
  return refuse(static_cast<std::size_t>(bad - bytes.begin()), "the text is not UTF-8");
}

std::string place(std::string_view source, std::size_t line) {
  return line == 0 ? std::string(source) : fmt::format("{}, line {}", source, line);
}

std::size_t line_at(std::string_view text, std::size_t offset) {
  return static_cast<std::size_t>(std::ranges::count(text.substr(0, offset), '\n')) + 1;
}

Status too_deep() {
  return invalid("nested deeper than the limit of {} levels", max_document_levels);
}

}  // namespace kvactor::config
