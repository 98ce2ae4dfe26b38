#include <chrono>
#include <random>
#include <string>

#include "kvactor/config.hpp"
#include "tests/runtime/config/scratch.hpp"

namespace kvactor::test {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view every_key = R"([memory]
size = "8GiB"
max_blocks = 100000
policy = "adaptive"

[disk]
path = "kv \"cache\" \\ é"
size = "200GiB"

[timeouts]
match = "50ms"
load = "3s"
save = "1500ms"

[limits]
queued_operations = 10
queued_bytes = "1MiB"

[cluster]
name = "prod"
listen = "[::1]:6381"
leader = "127.0.0.1:6381"
etcd = ["a.example:2379", "b.example:2379"]
credential = "cluster.pem"

[copy]
lanes = 3

[backends.POSIX]

[backends.UCX]
device_list = "mlx5_0"
)";

std::string repeat(std::string_view text, std::size_t times) {
  std::string repeated;
  for (std::size_t i = 0; i < times; ++i) repeated += text;
  return repeated;
}

}  // namespace

TEST_CASE("every key survives TOML and JSON") {
  const auto config = value_of(Config::from_toml(every_key));
  CHECK(config.memory.size == 8_GiB);
  CHECK(config.disk.path == "kv \"cache\" \\ é");
  CHECK(config.timeouts.save == 1500ms);
  CHECK(config.copy.lanes == 3U);
  CHECK(value_of(config.to_toml()) == every_key);

  const auto json = value_of(config.to_json());
  CHECK_THAT(json, says(R"("size": 8589934592)"));
  CHECK(value_of(value_of(Config::from_json(json)).to_toml()) == every_key);
}

TEST_CASE("the largest values survive TOML") {
  const Config config{.limits = {.queued_operations = UINT64_MAX, .queued_bytes = UINT64_MAX}};
  const auto back = value_of(Config::from_toml(value_of(config.to_toml())));
  CHECK(back.limits.queued_operations == UINT64_MAX);
  CHECK(back.limits.queued_bytes == UINT64_MAX);
}

TEST_CASE("text sets only the fields that it has") {
  CHECK(value_of(value_of(Config::from_toml("")).to_json()) == "{}");
  const auto config = value_of(Config::from_json(
      R"({"memory": {"size": 1e3, "policy": null}, "disk": null, "backends": null})"));
  CHECK(value_of(config.to_json()) == R"({"memory": {"size": 1000}})");
}

TEST_CASE("a bad struct is not printed") {
  check_refused(Config{.copy = {.lanes = 0}}.to_json(), {"copy.lanes"});
  check_refused(Config{.disk = {.path = "\xff"}}.to_toml(), {"disk.path", "UTF-8"});
}

TEST_CASE("an unknown key is named with its line and the nearest known key") {
  check_refused(Config::from_toml("\n[memory]\nsiez = 1"),
                {"line 3", "\"memory.siez\"", "\"memory.size\""});
  check_refused(Config::from_toml("[memroy]"), {"line 1", "\"memroy\"", "\"memory\""});
  check_refused(Config::from_toml("[memory]\nlanes = 2"), {"\"copy.lanes\""});
  check_refused(Config::from_toml("policy = 'lru'"), {"\"memory.policy\""});
  check_refused(Config::from_toml("[nixl.backend.UCX]"), {"line 1", "\"nixl.backends\""});
  check_refused(Config::from_json("{\n\"timeouts\": {\n\"laod\": \"1s\"}}"),
                {"line 3", "timeouts.laod", "timeouts.load"});
}

TEST_CASE("a bad value is named with its line, key and cause") {
  check_refused(Config::from_toml("[memory]\nsize = -1"), {"line 2", "memory.size", "negative"});
  check_refused(Config::from_toml("memory.size = nan"), {"memory.size", "nan"});
  check_refused(Config::from_toml("memory.size = [1]"), {"memory.size", "a list"});
  check_refused(Config::from_toml("memory.size = 2026-01-01"), {"memory.size", "a date"});
  check_refused(Config::from_toml("memory = '8G'"), {"memory", "expected a table"});
  check_refused(Config::from_toml("timeouts.load = 200"), {"timeouts.load", "ambiguous"});
  check_refused(Config::from_toml("copy.lanes = 4294967297"), {"copy.lanes", "1 to 64"});
  check_refused(Config::from_toml("disk.path = false"), {"disk.path", "expected text"});
  check_refused(Config::from_json(R"({"memory": {"size": 99999999999999999999}})"), {"too large"});
}

TEST_CASE("bad syntax is named with its line") {
  check_refused(Config::from_toml("[memory]\nsize = 8GiB"), {"line 2", "8GiB", "need quotes"});
  check_refused(Config::from_toml("[memory]\nsize = \u201c8G\u201d"), {"line 2", "curly quote"});
  check_refused(Config::from_toml("[copy]\nlanes = 1\nlanes = 2"), {"line 3", "lanes"});
  for (const char* text : {"[=]", "[", "[[\n", "a = [}", "a = 1979-05-27T", "a = \"\\"}) {
    check_refused(Config::from_toml(text), {"not valid TOML"});
  }
  check_refused(Config::from_toml("a = \"\"\"\\\n é\"\"\""), {"backslash"});
  check_refused(Config::from_json("{\n\"copy\": {},\n}"), {"line 3", "not valid JSON"});
  check_refused(Config::from_json(""), {"not valid JSON"});
  check_refused(Config::from_json("{} {}"), {"not valid JSON"});
  check_refused(Config::from_json("[]"), {"expected an object"});
  check_refused(Config::from_json(std::string("{}\0{", 4)), {"NUL"});
}

TEST_CASE("the TOML parser's own words have no control character") {
  const auto config = Config::from_toml("'a\tb' = 1\n'a\tb' = 2");
  check_refused(config, {"line 2", "redefine"});
  CHECK(config.message().find('\t') == std::string::npos);
}

TEST_CASE("a JSON key given twice is an error") {
  check_refused(Config::from_json(R"({"copy": {"lanes": 1, "lanes": 2}})"), {"lanes", "twice"});
  check_refused(Config::from_json(R"({"copy": {}, "copy": {}})"), {"copy", "twice"});
}

TEST_CASE("a configuration may have 1 MiB and no more") {
  CHECK(Config::from_toml(std::string(1_MiB, '\n')).ok());
  check_refused(Config::from_toml(std::string(1_MiB + 1, '\n')), {"1 MiB"});
  check_refused(Config::from_json("{}" + std::string(1_MiB, ' ')), {"1 MiB"});
}

TEST_CASE("a configuration may have 32 levels and no more") {
  const auto json = [](std::size_t levels) {
    return Config::from_json(repeat("{\"a\":", levels) + "1" + repeat("}", levels));
  };
  const auto dotted = [](std::size_t levels) {
    return Config::from_toml(repeat("a.", levels - 1) + "a = 1");
  };
  check_refused(json(32), {"unknown key"});
  check_refused(dotted(32), {"unknown key"});
  for (const std::size_t levels : {33, 150'000}) {
    check_refused(json(levels), {"32 levels"});
    check_refused(dotted(levels), {"32 levels"});
    check_refused(Config::from_json(repeat("[", levels)), {"32 levels"});
    check_refused(Config::from_toml("a = " + repeat("[", levels)), {"32 levels"});
    check_refused(Config::from_toml("a = " + repeat("{a=", levels)), {"32 levels"});
    check_refused(Config::from_toml("[" + repeat("'a'.", levels) + "a]"), {"32 levels"});
  }
  check_refused(Config::from_toml("[" + repeat("a.", 20) + "a]\n" + repeat("b.", 20) + "b = 1"),
                {"32 levels"});
}

TEST_CASE("dots and brackets in strings and comments are not levels") {
  const auto path = repeat("../[{é#", 40);
  for (const std::string quote : {"'", "\"", "'''", "\"\"\""}) {
    std::string text = "disk.path = ";
    text.append(quote).append(path).append(quote).append(" # it's ").append(path);
    CHECK(value_of(Config::from_toml(text)).disk.path == path);
  }
}

TEST_CASE("damaged text is read or refused, and never crashes") {
  const auto json = value_of(value_of(Config::from_toml(every_key)).to_json());
  constexpr std::string_view noise = "[]{}\"'\\=.,#:\n\r -+_0e9T\xC3\xA9";
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    const bool is_json = round % 2 == 0;
    std::string text(is_json ? json : every_key);
    for (int edit = 0; edit < 2; ++edit) {
      const auto at = random() % text.size();
      text.replace(at, random() % 8, 1, noise[random() % noise.size()]);
    }
    const auto code = (is_json ? Config::from_json(text) : Config::from_toml(text)).code();
    CAPTURE(text);
    REQUIRE((code == Code::ok || code == Code::invalid_config));
  }
}

}  // namespace kvactor::test
