#include "cli/replay/trace_file.hpp"

#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "app/input/bad_input.hpp"
#include "cli/replay/line_reader.hpp"
#include "core/model/limits.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::cli {
namespace {

using namespace std::string_literals;
using test::says;

Trace read(const std::string& text) {
  std::stringbuf input(text);
  return read_trace(input);
}

std::string refusal(const std::string& text) {
  try {
    read(text);
  } catch (const app::BadInput& error) {
    return error.what();
  }
  return "accepted";
}

std::string utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    const auto low = static_cast<char>(unit & 0xFFU);
    const auto high = static_cast<char>(unit >> 8U);
    bytes += big_endian ? std::string{high, low} : std::string{low, high};
  }
  return bytes;
}

const std::string first = R"({"hash_ids": [1, 2]})";
const std::string second = R"({"hash_ids": [1, 3, 4]})";
const std::string clean = first + "\n" + second + "\n";

TEST_CASE("a key stands for an id and all the ids before it") {
  const Trace trace = read(R"({"hash_ids": [1, 2, 3]}
                              {"hash_ids": [1, 9, 3]}
                              {"hash_ids": [7, 7]})");
  const auto& requests = trace.requests();
  REQUIRE(requests.size() == 3);
  CHECK(requests[0][0] == requests[1][0]);
  CHECK(requests[0][2] != requests[1][2]);
  CHECK(requests[2][0] != requests[2][1]);
  CHECK(trace.distinct_blocks() == 7);
  CHECK(trace.longest_chain() == 3);
}

TEST_CASE("ids keep all 64 bits and their sign") {
  const Trace trace = read(R"({"hash_ids": [18446744073709551615]}
                              {"hash_ids": [18446744073709551614]}
                              {"hash_ids": [-1]}
                              {"hash_ids": [1]}
                              {"hash_ids": [-9223372036854775808]})");
  CHECK(trace.distinct_blocks() == 5);
}

TEST_CASE("a request may have no blocks") {
  const Trace trace = read(R"({"hash_ids": []})");
  REQUIRE(trace.requests().size() == 1);
  CHECK(trace.requests()[0].empty());
}

TEST_CASE("a request without ids has no blocks, and the others are read") {
  const std::string empty = R"({"hash_ids": []})";
  const std::string lacking = GENERATE(R"({"input_length": 90})", R"({"hash_ids": null})");
  CHECK(read(first + "\n" + lacking + "\n" + second).requests() ==
        read(first + "\n" + empty + "\n" + second).requests());
}

TEST_CASE("a conversation's requests are read in order, with those of nested ones") {
  const std::string conversation =
      R"({"requests": [{"hash_ids": [1, 2]}, {"type": "agent", "requests": [{"hash_ids": [1, 3, 4]}]}], )";
  const std::string global = conversation + R"("hash_id_scope": "global"})" + "\n";
  CHECK(read(global + global).requests() == read(clean + clean).requests());

  const std::string local = conversation + R"("hash_id_scope": "local"})" + "\n";
  const Trace two = read(local + local);
  REQUIRE(two.requests().size() == 4);
  CHECK(two.requests()[0][0] == two.requests()[1][0]);
  CHECK(two.distinct_blocks() == 2 * read(clean).distinct_blocks());
}

TEST_CASE("a request may say whether it will be continued") {
  const Trace trace = read(R"({"hash_ids": [1], "reuse": true}
                              {"reuse": false, "hash_ids": [1]}
                              {"hash_ids": [1], "reuse": null, "other": {"reuse": 1}}
                              {"requests": [{"hash_ids": [1]}, {"hash_ids": [2], "reuse": true}]})");
  std::vector<std::optional<bool>> hints;
  hints.reserve(trace.requests().size());
  for (std::size_t i = 0; i < trace.requests().size(); ++i) hints.push_back(trace.reuse(i));
  CHECK(hints == decltype(hints){true, false, std::nullopt, std::nullopt, true});

  const std::string value = GENERATE("1", "0.5", R"("true")", "[true]", "{}");
  CHECK_THAT(refusal(first + "\n" + R"({"hash_ids": [1], "reuse": )" + value + "}"),
             says(R"(line 2: "reuse" must be true, false or null, not )"));
}

TEST_CASE("a trace as people save it reads like a clean one") {
  const std::string mark = "\xEF\xBB\xBF";
  // U+010A and U+0A0D have a line break's byte in them.
  const std::u16string wide =
      u"{\"hash_ids\": [1, 2], \"note\": \"\u010A\u0A0D\"}\r\n{\"hash_ids\": [1, 3, 4]}\r\n";
  const std::vector<std::pair<const char*, std::string>> variants{
      {"no final newline", first + "\n" + second},
      {"CRLF", first + "\r\n" + second + "\r\n"},
      {"CR", first + "\r" + second + "\r"},
      {"blank lines", "\n \t\n" + first + "\r\n\r\n\n  " + second + " \n\n"},
      {"byte order mark", mark + clean},
      {"joined files", mark + first + "\n" + mark + second},
      {"UTF-16LE", utf16(u"\uFEFF" + wide, false)},
      {"UTF-16BE", utf16(u"\uFEFF" + wide, true)},
      {"UTF-16LE without a mark", utf16(wide, false)},
      {"UTF-16BE without a mark", utf16(wide, true)},
      {"Latin-1", "{\"note\": \"caf\xE9\", \"hash_ids\": [1, 2]}\n" + second},
      {"Python's floats", "{\"a\": [NaN, Infinity, -Infinity], \"hash_ids\": [1, 2]}\n" + second},
      {"indented", "{\r\n  \"hash_ids\": [\r\n    1,\r\n    2\r\n  ]\r\n}\r\n" + second},
      {"another meaning of requests",
       R"({"requests": [1, [{"a": 2}], {"b": 3}], "hash_ids": [1, 2]})" + ("\n" + second)},
      {"whole floats", "{\"hash_ids\": [1.0, 2.0]}\n" + second},
      {"other fields",
       R"({"a": {"hash_ids": [9]}, "hash_ids": [1, 2], "b": [3, [null], 0.5], "c": "hash_ids"})" +
           ("\n" + second)},
  };
  for (const auto& [name, text] : variants) {
    INFO(name);
    CHECK(read(text).requests() == read(clean).requests());
  }
}

TEST_CASE("a bad line is named by its number, blank lines included") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"timestamp,hash_ids", "not valid JSON"},
      {R"({"hash_ids": [1, 2)", "not valid JSON"},
      {first + second, "not valid JSON at column"},
      {first + "\0 more"s, "not valid JSON"},
      {"[" + first + "]", "expected an object"},
      {"42", "expected an object"},
      {R"({"requests": [1]})", R"(in "requests", not a number)"},
      {R"({"requests": [{"hash_ids": [1, "2"]}]})", "id 2 of"},
      {"{\n  \"hash_ids\": [1]", "not valid JSON"},
      {R"({"hash_ids": [1], "hash_ids": [2]})", "twice"},
      {R"({"hash_ids": "1"})", "must be a list, not a string"},
      {R"({"hash_ids": 1})", "must be a list, not a number"},
      {R"({"hash_ids": {"a": [1]}})", "must be a list, not an object"},
      {R"({"hash_ids": [1, "2"]})", "id 2 of"},
      {R"({"hash_ids": [[1]]})", "not a list"},
      {R"({"hash_ids": [NaN]})", "not valid JSON"},
      {R"({"hash_ids": [1.5]})", "not 1.5"},
      {R"({"hash_ids": [18446744073709551616]})", "64-bit integer"},
  };
  const std::string before = first + "\r\n\r\n";
  for (const auto& [line, cause] : cases) {
    INFO(line);
    const std::string message = refusal(before + line);
    CHECK_THAT(message, says("line 3: "));
    CHECK_THAT(message, says(cause));
  }
}

TEST_CASE("a file that is no trace is refused as a whole") {
  CHECK_THAT(refusal(""), says("no requests"));
  CHECK_THAT(refusal(R"({"ids": [1]})"), says(R"(no "hash_ids")"));
  CHECK_THAT(refusal("\xEF\xBB\xBF\r\n \n"), says("no requests"));
  CHECK_THAT(refusal("\x1F\x8B\x08\x00 packed"s), says("compressed"));
}

TEST_CASE("damaged UTF-16 is named with its line") {
  std::u16string text = u"\uFEFF{\"hash_ids\": [1], \"note\": \"\U0001F642\"}\n";
  CHECK(read(utf16(text, false)).distinct_blocks() == 1);
  text += char16_t{0xD83D};
  CHECK_THAT(refusal(utf16(text, false)), says("line 2: not valid UTF-16"));
}

TEST_CASE("a line may be 16 MiB and no more") {
  std::string line = second;
  line.resize(LineReader::max_line_bytes, ' ');
  CHECK(read(line + "\r\n").requests().size() == 1);
  CHECK_THAT(refusal(first + "\n" + line + " "), says("line 2: longer than the limit of 16 MiB"));
  CHECK_THAT(refusal("{\n" + line + "\n}"), says("line 1: the object is longer than the limit"));
}

TEST_CASE("a request may not have more ids than an operation has keys") {
  std::string line = R"({"hash_ids": [0)";
  for (std::size_t id = 0; id < core::max_keys; ++id) line += ",0";
  CHECK_THAT(refusal(line + "]}"), says("limit of 1048576 ids"));
}

TEST_CASE("deep nesting does not overflow the stack") {
  const std::string opened = R"({"hash_ids": [1], "deep": )" + std::string(1'000'000, '[');
  CHECK(read(opened + std::string(1'000'000, ']') + "}").distinct_blocks() == 1);
  CHECK_THAT(refusal(opened), says("line 1: not valid JSON"));
}

}  // namespace
}  // namespace kvactor::cli
