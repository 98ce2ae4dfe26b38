#include "core/observe/log.hpp"

#include "tests/runtime/observe/checks.hpp"
#include "tests/support/world.hpp"

namespace kvactor::test {
namespace {

struct Heard {
  struct Line {
    LogLevel level;
    std::string message;
    Labels labels;
  };

  explicit Heard(LogLevel level, std::uint32_t lines_per_second = 100) {
    listen(level, lines_per_second);
  }
  Heard(const Heard&) = delete;
  Heard& operator=(const Heard&) = delete;
  ~Heard() { (void)set_logging({}); }

  void listen(LogLevel level, std::uint32_t lines_per_second) {
    const auto keep = [this](const LogRecord& record) {
      lines.push_back({record.level, std::string(record.message),
                       record.labels != nullptr ? *record.labels : Labels()});
    };
    REQUIRE(set_logging({level, lines_per_second, keep}).ok());
  }

  std::vector<Line> lines;
};

TEST_CASE("a failed operation is logged with its labels, from its level on") {
  const LogLevel level =
      GENERATE(as<LogLevel>(), LogLevel::debug, LogLevel::info, LogLevel::warning);
  World world({.runs_short_calls = false});
  const Cache cache = world.open(spec_of(64));
  const Heard heard(level);
  Blocks blocks(1, 64);
  REQUIRE(cache.load(chain(1, 1), blocks).wait().code() == Code::miss);
  world.freeze("meta_lookup");
  const auto late = cache.match(chain(1, 1), {.trace_id = "request", .external_id = 7}).wait();

  world.run_until_idle();
  REQUIRE(heard.lines.size() == 2 - static_cast<std::size_t>(level));
  if (heard.lines.empty()) return;
  const Heard::Line& line = heard.lines.back();
  CHECK(line.level == LogLevel::info);
  CHECK(line.message.starts_with("match ended with sdk_timeout: "));
  CHECK(line.labels.operation_id == late.labels().operation_id);
  CHECK((line.labels.external_id == 7 && line.labels.trace_id == "request"));
}

TEST_CASE("a log that is stuck holds up no deadline") {
  World world;
  const Cache cache = world.open(spec_of(64));
  const Heard heard(LogLevel::info);
  world.freeze("meta_lookup");
  world.freeze("completion");
  CHECK(cache.match(chain(1, 1)).wait().code() == Code::sdk_timeout);
  CHECK(heard.lines.empty());
  world.thaw();
  world.run_until_idle();
  CHECK(heard.lines.size() == 1);
}

TEST_CASE("lines past the rate limit are counted, and the next line says how many") {
  Heard heard(LogLevel::warning, 0);
  for (int line = 0; line < 1000; ++line) core::log(LogLevel::error, "left out");
  CHECK(heard.lines.empty());
  heard.listen(LogLevel::warning, 1);
  core::log(LogLevel::error, hostile);
  REQUIRE(heard.lines.size() == 2);
  CHECK(heard.lines[0].message.starts_with("1000 lines"));
  CHECK(heard.lines[1].message == hostile_shown);
}

TEST_CASE("text keeps its letters, and loses whatever steers a terminal") {
  CHECK(core::printable("größe 缓存 \xF0\x9F\x99\x82") == "größe 缓存 \xF0\x9F\x99\x82");
  CHECK(core::printable("\x7f\xC2\x9B\xE2\x80\xA8") == R"(\x7f\xc2\x9b\xe2\x80\xa8)");
  CHECK(core::printable("\xC0\xAF\xED\xA0\x80\xE4\xB8") == R"(\xc0\xaf\xed\xa0\x80\xe4\xb8)");
}

}  // namespace
}  // namespace kvactor::test
