#include "cli/trace_line.hpp"

#include <charconv>
#include <cstdint>
#include <string>
#include <utility>

#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/limits.hpp"

namespace kvactor::cli {
namespace {

constexpr std::size_t quoted_characters = 40;

// Takes the parser's events and builds no tree, so nesting costs neither stack nor memory.
class IdCollector final : public nlohmann::json::json_sax_t {
 public:
  Result<std::vector<BlockId>> result() && {
    if (!problem_.empty()) return Status(Code::invalid_argument, std::move(problem_));
    if (place_ != Place::after_list) return Status(Code::invalid_argument, "no \"hash_ids\" field");
    return std::move(ids_);
  }

  bool null() override { return other_value("null"); }
  bool boolean(bool value) override { return other_value(value ? "true" : "false"); }
  bool string(string_t& /*value*/) override { return other_value("a string"); }
  bool binary(binary_t& /*value*/) override { return other_value("binary data"); }

  bool number_integer(std::int64_t value) override {
    return number({static_cast<std::uint64_t>(value), value < 0});
  }
  bool number_unsigned(std::uint64_t value) override { return number({value}); }

  // Data frames write whole numbers as "12.0". The text is used, since a double would round them.
  bool number_float(double /*value*/, const string_t& text) override {
    const char* end = text.data() + text.size();
    std::int64_t whole = 0;
    const auto [rest, error] = std::from_chars(text.data(), end, whole);
    if (error == std::errc() && std::string_view(rest, end) == ".0") return number_integer(whole);
    return other_value(std::string_view(text).substr(0, quoted_characters));
  }

  bool start_object(std::size_t /*size*/) override {
    if (depth_ > 0 && !other_value("an object")) return false;
    ++depth_;
    return true;
  }
  bool end_object() override {
    --depth_;
    return true;
  }

  bool key(string_t& name) override {
    if (depth_ != 1 || name != "hash_ids") return true;
    if (place_ == Place::after_list) return fail("\"hash_ids\" appears twice");
    place_ = Place::at_list;
    return true;
  }

  bool start_array(std::size_t /*size*/) override {
    if (place_ == Place::at_list) {
      place_ = Place::in_list;
    } else if (!other_value("a list")) {
      return false;
    }
    ++depth_;
    return true;
  }
  bool end_array() override {
    if (place_ == Place::in_list) place_ = Place::after_list;
    --depth_;
    return true;
  }

  bool parse_error(std::size_t column, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    return fail(
        fmt::format("not valid JSON at column {}: a line must be one whole object", column));
  }

 private:
  enum class Place : std::uint8_t { before_list, at_list, in_list, after_list };

  bool number(BlockId id) {
    if (place_ != Place::in_list) return other_value("a number");
    if (ids_.size() == core::max_keys) {
      return fail(fmt::format("more than the limit of {} ids in one request", core::max_keys));
    }
    ids_.push_back(id);
    return true;
  }

  bool other_value(std::string_view what) {
    if (depth_ == 0)
      return fail(fmt::format("expected an object with \"hash_ids\" on each line, not {}", what));
    if (place_ == Place::at_list) {
      return fail(fmt::format("\"hash_ids\" must be a list, not {}", what));
    }
    if (place_ == Place::in_list) {
      return fail(fmt::format("id {} of \"hash_ids\" must be a 64-bit integer, not {}",
                              ids_.size() + 1, what));
    }
    return true;
  }

  bool fail(std::string problem) {
    problem_ = std::move(problem);
    return false;
  }

  std::vector<BlockId> ids_;
  std::string problem_;
  std::size_t depth_ = 0;
  Place place_ = Place::before_list;
};

Result<std::vector<BlockId>> collect_ids(std::string_view line) {
  IdCollector collector;
  nlohmann::json::sax_parse(line.begin(), line.end(), &collector);
  return std::move(collector).result();
}

}  // namespace

Result<std::vector<BlockId>> parse_trace_line(std::string_view line) {
  auto ids = collect_ids(line);
  if (ids.ok()) return ids;
  // Python writes these although JSON lacks them. As nulls they pass only in ignored fields.
  auto without_floats = collect_ids(absl::StrReplaceAll(
      std::string(line), {{"NaN", "null"}, {"-Infinity", "null"}, {"Infinity", "null"}}));
  return without_floats.ok() ? without_floats : ids;
}

}  // namespace kvactor::cli
