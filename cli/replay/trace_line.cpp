#include "cli/replay/trace_line.hpp"

#include <charconv>
#include <cstdint>
#include <string>
#include <utility>

#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/model/limits.hpp"

namespace kvactor::cli {
namespace {

constexpr std::size_t quoted_characters = 40;

/// A conversation's list may hold the conversations of the agents that it started, and so on.
constexpr std::size_t max_conversation_levels = 32;

std::string not_an_object(std::string_view where, std::string_view what) {
  return fmt::format("expected an object with \"hash_ids\" {}, not {}", where, what);
}

// Takes the parser's events and builds no tree, so nesting costs neither stack nor memory.
class IdCollector final : public nlohmann::json::json_sax_t {
 public:
  Result<TraceEntry> result() && {
    if (!problem_.empty()) return Status(Code::invalid_argument, std::move(problem_));
    return std::move(entry_);
  }

  bool null() override {
    const bool may_be_null = place_ == Place::at_ids || place_ == Place::at_reuse;
    return may_be_null ? move_to(Place::in_object) : other_value("null");
  }
  bool boolean(bool value) override {
    if (place_ != Place::at_reuse) return other_value(value ? "true" : "false");
    open_.back().reuse = value;
    return move_to(Place::in_object);
  }
  bool string(string_t& value) override {
    if (place_ == Place::at_scope) has_global_ids_ = value == "global";
    return other_value("a string");
  }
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
    if (place_ != Place::at_request || ignored_depth_ > 0) return start_ignored("an object");
    if (open_.size() == max_conversation_levels) {
      return fail(fmt::format("\"requests\" are nested deeper than the limit of {} levels",
                              max_conversation_levels));
    }
    open_.push_back({.first_request = entry_.requests.size()});
    return move_to(Place::in_object);
  }
  bool end_object() override {
    if (ignored_depth_ > 0) return end_ignored();
    Object& object = open_.back();
    const bool is_conversation = object.has_list && !object.ids;
    if (is_conversation && !object.list_problem.empty()) return fail(object.list_problem);
    if (!is_conversation) {
      // Its ids may have come after a field that only looked like a conversation's list.
      entry_.requests.resize(object.first_request);
      entry_.requests.push_back(std::move(object.ids));
      entry_.reuse.resize(object.first_request);
      entry_.reuse.push_back(object.reuse);
    }
    // The last object to end is the outermost.
    entry_.has_own_ids = is_conversation && !has_global_ids_;
    open_.pop_back();
    return move_to(Place::at_request);
  }

  bool key(string_t& name) override {
    if (ignored_depth_ > 0) return true;
    if (name == "requests") return move_to(Place::at_list);
    if (name == "reuse") return move_to(Place::at_reuse);
    if (name == "hash_id_scope" && open_.size() == 1) return move_to(Place::at_scope);
    if (name != "hash_ids") return true;
    if (open_.back().ids) return fail("\"hash_ids\" appears twice");
    return move_to(Place::at_ids);
  }

  bool start_array(std::size_t /*size*/) override {
    if (place_ == Place::at_ids) {
      open_.back().ids.emplace();
      return move_to(Place::in_ids);
    }
    // In an object that has ids, `requests` is some other field of that request.
    if (place_ != Place::at_list || open_.back().ids) return start_ignored("a list");
    open_.back().has_list = true;
    return move_to(Place::at_request);
  }
  bool end_array() override {
    return ignored_depth_ > 0 ? end_ignored() : move_to(Place::in_object);
  }

  bool parse_error(std::size_t column, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    return fail(
        fmt::format("not valid JSON at column {}: a line must be one whole object", column));
  }

 private:
  /// What the next value is. `at_list` is the value of `requests`.
  enum class Place : std::uint8_t {
    at_request,
    in_object,
    at_ids,
    in_ids,
    at_list,
    at_scope,
    at_reuse
  };

  /// A request or a conversation that has begun and not ended.
  struct Object {
    std::size_t first_request = 0;
    std::optional<std::vector<BlockId>> ids{};
    std::optional<bool> reuse{};
    bool has_list = false;
    /// This error is reported only if the object turns out to be a conversation.
    std::string list_problem{};
  };

  bool move_to(Place place) {
    place_ = place;
    return true;
  }

  bool start_ignored(std::string_view what) {
    ++ignored_depth_;
    return other_value(what);
  }
  bool end_ignored() {
    --ignored_depth_;
    return true;
  }

  bool number(BlockId id) {
    if (place_ != Place::in_ids) return other_value("a number");
    std::vector<BlockId>& ids = *open_.back().ids;
    if (ids.size() == core::max_keys) {
      return fail(fmt::format("more than the limit of {} ids in one request", core::max_keys));
    }
    ids.push_back(id);
    return true;
  }

  bool other_value(std::string_view what) {
    switch (place_) {
      case Place::at_request:
        if (open_.empty()) return fail(not_an_object("on each line", what));
        if (std::string& problem = open_.back().list_problem; problem.empty()) {
          problem = not_an_object("in \"requests\"", what);
        }
        return true;
      case Place::at_ids:
        return fail(fmt::format("\"hash_ids\" must be a list, not {}", what));
      case Place::at_reuse:
        return fail(fmt::format("\"reuse\" must be true, false or null, not {}", what));
      case Place::in_ids:
        return fail(fmt::format("id {} of \"hash_ids\" must be a 64-bit integer, not {}",
                                open_.back().ids->size() + 1, what));
      default:
        return move_to(Place::in_object);
    }
  }

  bool fail(std::string problem) {
    problem_ = std::move(problem);
    return false;
  }

  TraceEntry entry_;
  std::string problem_;
  std::vector<Object> open_;
  /// How many objects and lists of an ignored field are open.
  std::size_t ignored_depth_ = 0;
  Place place_ = Place::at_request;
  bool has_global_ids_ = false;
};

Result<TraceEntry> collect_ids(std::string_view line) {
  IdCollector collector;
  nlohmann::json::sax_parse(line.begin(), line.end(), &collector);
  return std::move(collector).result();
}

}  // namespace

Result<TraceEntry> parse_trace_line(std::string_view line) {
  auto ids = collect_ids(line);
  if (ids.ok()) return ids;
  // Python writes NaN and Infinity although JSON lacks them. They become nulls, which are accepted
  // only in ignored fields.
  auto without_floats = collect_ids(absl::StrReplaceAll(
      std::string(line), {{"NaN", "null"}, {"-Infinity", "null"}, {"Infinity", "null"}}));
  return without_floats.ok() ? without_floats : ids;
}

}  // namespace kvactor::cli
