#include "tair/config/json_reader.hpp"

#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include "runtime/config/text.hpp"

namespace kvactor::tair {
namespace {

using Type = config::Node::Type;

}  // namespace

JsonReader::JsonReader(const config::Node* node, std::string path, Status& failure)
    : node_(node != nullptr && node->type == Type::null ? nullptr : node),
      path_(std::move(path)),
      failure_(&failure) {}

JsonReader JsonReader::operator[](std::string_view member) const {
  return {is(Type::table, "an object") ? node_->find(member) : nullptr,
          fmt::format("{}.{}", path_, member), *failure_};
}

std::vector<JsonReader> JsonReader::members() const {
  std::vector<JsonReader> all;
  if (!is(Type::table, "an object")) return all;
  for (const config::Node& member : node_->children) {
    const std::string path = fmt::format("{}[{}]", path_, config::excerpt(member.key));
    all.emplace_back(&member, path, *failure_);
    if (all.back().is_given()) continue;
    all.back().fail("is null");
    all.pop_back();
  }
  return all;
}

std::vector<JsonReader> JsonReader::items() const {
  std::vector<JsonReader> all;
  if (!is(Type::list, "an array")) return all;
  for (const config::Node& item : node_->children) {
    all.emplace_back(&item, fmt::format("{}[{}]", path_, all.size()), *failure_);
  }
  return all;
}

const JsonReader& JsonReader::required() const {
  if (node_ == nullptr || (node_->text.empty() && node_->children.empty())) {
    fail("is missing or empty");
  }
  return *this;
}

std::string JsonReader::text() const {
  return is(Type::string, "a string") ? node_->text : std::string();
}

std::vector<std::string> JsonReader::texts() const {
  std::vector<std::string> all;
  for (const JsonReader& item : items()) all.push_back(item.text());
  return all;
}

bool JsonReader::flag() const {
  return is(Type::boolean, "true or false") && node_->text == "true";
}

std::int64_t JsonReader::number(std::int64_t least, std::int64_t most,
                                std::int64_t if_absent) const {
  if (!is(Type::number, "a number")) return if_absent;
  std::int64_t value = 0;
  if (absl::SimpleAtoi(node_->text, &value) && least <= value && value <= most) return value;
  fail(fmt::format("must be a whole number from {} to {}, and not {}", least, most,
                   node_->describe()));
  return if_absent;
}

void JsonReader::fail(std::string_view cause) const {
  if (*failure_) *failure_ = config::invalid(fmt::format("{} {}", path_, cause));
}

bool JsonReader::is(Type type, std::string_view name) const {
  if (node_ == nullptr) return false;
  if (node_->type != type) fail(fmt::format("must be {}, and not {}", name, node_->describe()));
  return node_->type == type;
}

}  // namespace kvactor::tair
