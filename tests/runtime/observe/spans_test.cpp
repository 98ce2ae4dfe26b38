#include "tests/runtime/observe/checks.hpp"
#include "tests/support/sim_disk.hpp"
#include "tests/support/world.hpp"

namespace kvactor::test {
namespace {

using enum Code;

/// The span of this operation that took longest, besides the whole.
Span slowest(const Spans& taken, const Status& result) {
  Span found;
  for (const Span& span : taken.spans) {
    const bool is_step =
        span.labels.operation_id == result.labels().operation_id && span.stage != Stage::operation;
    if (is_step && span.duration >= found.duration) found = span;
  }
  return found;
}

TEST_CASE("the spans of a load that times out say where it waited") {
  const auto [stalled, stage] = GENERATE(table<std::string, Stage>(
      {{"storage", Stage::lookup}, {"disk", Stage::disk}, {"copy_stream", Stage::copy}}));
  SimDisk disk;
  World world({.max_blocks = 1, .queued_operations = 1, .disk = &disk});
  const Cache cache = world.open(spec_of(4096));
  for (const std::uint64_t number : {1, 2}) {
    REQUIRE((put(cache, chain(number, 1)).ok() && cache.flush().wait().ok()));
  }
  world.run_until_idle();
  REQUIRE(world.runtime().start_tracing().ok());
  world.freeze(stalled);
  disk.is_frozen = stalled == "disk";
  Blocks blocks(1, 4096);
  const auto load = cache.load(chain(1, 1), blocks, {.timeout = 30ms, .external_id = 1});
  const auto behind = cache.match(chain(1, 1), {.timeout = 20ms, .external_id = 2}).wait();
  REQUIRE(load.wait().code() == sdk_timeout);
  world.run_until_idle();

  const Spans taken = *world.runtime().stop_tracing();
  const Span waited = slowest(taken, load.wait());
  CHECK((waited.stage == stage && waited.actor == stalled));
  CHECK((waited.duration == 30ms && waited.labels.external_id == 1 && waited.code != ok));
  const Span queued = slowest(taken, behind);
  CHECK(
      (queued.stage == Stage::admission && queued.duration == 20ms && queued.code == sdk_timeout));
}

TEST_CASE("the buffer keeps the newest spans, and only while tracing is on") {
  World world;
  const Runtime& runtime = world.runtime();
  const Cache cache = world.open(spec_of(64));
  CHECK(runtime.start_tracing({.capacity = 0}).code() == invalid_argument);
  REQUIRE(runtime.start_tracing({.capacity = 4}).ok());
  CHECK(runtime.start_tracing().code() == already_configured);
  for (std::uint64_t id = 1; id <= 10; ++id)
    REQUIRE(cache.match(chain(1, 1), {.external_id = id}).wait().ok());
  const Spans taken = *runtime.take_spans();
  CHECK((taken.spans.size() == 4 && taken.lost == 26));
  CHECK((taken.spans.back().name == "match" && taken.spans.back().labels.external_id == 10));
  REQUIRE(runtime.stop_tracing()->spans.empty());
  REQUIRE(put(cache, chain(1, 1)).ok());
  CHECK(runtime.take_spans()->spans.empty());
}

TEST_CASE("a sink gets every span: after a pause, when the buffer fills, and at shutdown") {
  std::size_t spans = 0;
  std::uint64_t lost = 0;
  World world;
  const Cache cache = world.open(spec_of(64));
  const auto sink = [&](const Spans& taken) {
    spans += taken.spans.size();
    lost += taken.lost;
  };
  REQUIRE(world.runtime().start_tracing({.capacity = 16, .sink = sink}).ok());
  const auto match = [&] {
    REQUIRE(prefix(cache, chain(1, 1)) == 0);
    world.run_until_idle();
  };
  match();
  CHECK(spans == 0);
  world.advance(100ms);
  CHECK(spans == 3);
  for (int call = 0; call < 100; ++call) match();
  const auto ended_by_shutdown = cache.match(chain(1, 1));
  world.runtime().shutdown();
  CHECK((spans == 306 && lost == 0));
}

TEST_CASE("a Chrome trace gives spans that overlap their own tracks, and keeps labels as text") {
  World world;
  const Cache cache = world.open(spec_of(64));
  REQUIRE(world.runtime().start_tracing().ok());
  world.freeze("meta_lookup");
  const Options options{.trace_id = hostile, .external_id = UINT64_MAX};
  const auto first = cache.match(chain(1, 1), options);
  world.skip(1ms);
  REQUIRE(cache.match(chain(1, 1), options).wait().code() == sdk_timeout);
  world.thaw();
  world.run_until_idle();

  const Spans taken = *world.runtime().stop_tracing();
  const std::string trace = *to_chrome_trace(taken.spans);
  CHECK_FALSE(has_controls(trace));
  std::set<std::string> tracks;
  for (const nlohmann::json& slice : slices_of(trace)) {
    tracks.insert(slice.at("track").get<std::string>());
    CHECK(slice.at("args").at("trace_id") == hostile_shown);
    CHECK(slice.at("args").at("external_id") == "18446744073709551615");
  }
  CHECK(tracks ==
        std::set<std::string>{"caller", "caller 2", "gate", "meta_lookup", "meta_lookup 2"});
  CHECK(slices_of(*to_chrome_trace({})).empty());
}

}  // namespace
}  // namespace kvactor::test
