#include <algorithm>
#include <set>
#include <sstream>
#include <utility>
#include <vector>

#include <absl/strings/str_replace.h>
#include <nlohmann/json.hpp>

#include "runtime/config/document.hpp"
#include "runtime/config/text.hpp"

namespace kvactor::config {
namespace {

using Json = nlohmann::json;

// Builds the tree from the parser's events, since the library's own tree keeps no lines, lets the
// last of two equal keys win, and has no limit on depth.
class TreeBuilder final : public nlohmann::json_sax<Json> {
  using Type = Node::Type;

 public:
  explicit TreeBuilder(std::string_view text) : text_(text), input_(std::string(text)) {}

  Result<Node> build(std::string_view source) && {
    if (!Json::sax_parse(input_, this)) return within(place(source, line_), failure_);
    return std::move(root_);
  }

  bool null() override { return add(Type::null); }
  bool boolean(bool value) override { return add(Type::boolean, value ? "true" : "false"); }
  bool number_integer(std::int64_t n) override { return add(Type::number, std::to_string(n)); }
  bool number_unsigned(std::uint64_t n) override { return add(Type::number, std::to_string(n)); }
  bool number_float(double /*value*/, const string_t& typed) override {
    // The lexer has put the decimal point of the host's locale into its copy.
    return add(Type::number, absl::StrReplaceAll(typed, {{",", "."}}));
  }
  bool string(string_t& value) override { return add(Type::string, std::move(value)); }
  bool binary(binary_t& /*value*/) override { return fail(invalid("JSON has no binary values")); }
  bool start_object(std::size_t /*size*/) override { return add(Type::table); }
  bool start_array(std::size_t /*size*/) override { return add(Type::list); }
  bool end_array() override { return end_object(); }
  bool end_object() override {
    open_.pop_back();
    return true;
  }

  bool key(string_t& name) override {
    count_lines(static_cast<std::size_t>(input_.tellg()));
    key_ = std::move(name);
    return open_.back().keys.insert(key_).second ||
           fail(invalid("the key {} is given twice", excerpt(key_)));
  }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const Json::exception& error) override {
    count_lines(position);
    // The library's text starts with an id and a position, and may quote a token of any length.
    std::string_view cause = error.what();
    for (const std::string_view mark : {"] ", " - "}) {
      const auto found = cause.find(mark);
      if (found != std::string_view::npos) cause.remove_prefix(found + mark.size());
    }
    cause = cause.substr(0, std::min(cause.find("; last read"), cause.find(" parsing '")));
    return fail(invalid("not valid JSON: {}", cause));
  }

 private:
  /// A table or list that has begun and not ended.
  struct Open {
    Node* node;
    std::set<std::string> keys{};
  };

  void count_lines(std::size_t position) {
    for (; counted_ < std::min(position, text_.size()); ++counted_) {
      if (text_[counted_] == '\n') ++line_;
    }
  }

  bool fail(Status failure) {
    failure_ = std::move(failure);
    return false;
  }

  bool add(Type type, std::string text = {}) {
    Node& node = open_.empty() ? root_ : open_.back().node->children.emplace_back();
    node = {.type = type, .key = std::exchange(key_, {}), .text = std::move(text), .line = line_};
    if (type == Type::table || type == Type::list) open_.push_back({&node});
    return open_.size() <= max_document_levels || fail(too_deep());
  }

  std::string_view text_;
  std::istringstream input_;
  std::size_t counted_ = 0;
  std::size_t line_ = 1;
  std::string key_;
  std::vector<Open> open_;
  Node root_;
  Status failure_;
};

std::string quote(const std::string& text) {
  return '"' + absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}}) + '"';
}

}  // namespace

Result<Node> parse_json(std::string_view bytes, std::string_view source) {
  const auto text = as_text(bytes, source);
  if (!text) return text.status();
  return TreeBuilder(*text).build(source);
}

std::string print_json(const Node& node) {
  if (node.type == Node::Type::string) return quote(node.text);
  const bool is_table = node.type == Node::Type::table;
  if (!is_table && node.type != Node::Type::list) return node.text;
  std::string members;
  for (const Node& child : node.children) {
    if (!members.empty()) members += ", ";
    if (is_table) members += quote(child.key) + ": ";
    members += print_json(child);
  }
  return is_table ? fmt::format("{{{}}}", members) : fmt::format("[{}]", members);
}

}  // namespace kvactor::config
