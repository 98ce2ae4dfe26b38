#include "cli/replay/replay.hpp"

#include <vector>

#include "app/engine/checked.hpp"
#include "app/engine/engine_memory.hpp"
#include "app/process/scratch_folder.hpp"
#include "cli/replay/chat_workload.hpp"
#include "cli/replay/replay_setup.hpp"
#include "cli/replay/simulation.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/hint_listener.hpp"

namespace kvactor::cli {
namespace {

TEST_CASE("a replay notices one wrong bit in a cached block") {
  Trace trace;
  trace.add_request(std::vector<BlockId>{{1}, {2}, {3}});
  const std::vector<Key>& keys = trace.requests()[0];
  const ReplayOptions options{.capacity_blocks = 8, .block_bytes = 100, .segments = 3};
  const ReplayTarget target = start_replay_target(trace, options);

  app::EngineMemory memory(keys.size(), options.block_bytes, options.segments);
  for (std::size_t page = 0; page < keys.size(); ++page) memory.fill(page, keys[page]);
  memory.segment(1, 2).back() ^= std::byte{1};
  REQUIRE(
      target.cache.save(keys, memory.layout().select({0, 1, 2}), app::long_timeout()).wait().ok());

  const ReplayStats stats = replay(trace, target, options.segments);
  CHECK(stats.hit_blocks == 3);
  CHECK(stats.wrong_blocks == 1);
}

TEST_CASE("a replay stops when a call fails, and names the request") {
  const Trace trace = generate_chat(1, 1);
  const ReplayTarget target = start_replay_target(trace, {.capacity_blocks = 8});
  target.runtime.shutdown();
  CHECK_THROWS_WITH(replay(trace, target, 1), test::says("the match of request 1 failed"));
}

TEST_CASE("with room for everything, only a block's first use misses") {
  const Trace trace = generate_chat(200, 7);
  const ReplayTarget target =
      start_replay_target(trace, {.capacity_blocks = trace.distinct_blocks(), .block_bytes = 64});
  const ReplayStats stats = replay(trace, target, 1);
  CHECK(stats.hit_blocks == stats.blocks - trace.distinct_blocks());
  CHECK(stats.loads.copied_bytes == stats.hit_blocks * 64);
  CHECK(stats.saves.copied_bytes == trace.distinct_blocks() * 64);
  CHECK(stats.wrong_blocks == 0);
}

TEST_CASE("a sweep gives the policy the hint of each request") {
  Trace trace;
  trace.add_request(std::vector<BlockId>{{1}}, {}, true);
  trace.add_request({}, {}, true);
  trace.add_request(std::vector<BlockId>{{1}, {2}}, {}, false);
  trace.add_request(std::vector<BlockId>{{3}});
  test::Hints heard;
  test::HintListener policy(heard);
  CHECK(Simulation(trace).hits(policy, 4) == 1);
  CHECK(heard == test::Hints{true, false, std::nullopt});
}

TEST_CASE("the seed alone decides the chat workload") {
  CHECK(generate_chat(100, 1).requests() == generate_chat(100, 1).requests());
  CHECK(generate_chat(100, 1).requests() != generate_chat(100, 2).requests());
}

TEST_CASE("a small pool with a large disk hits as unlimited room does, and then starts warm") {
  const Trace trace = generate_chat(200, 7);
  const app::ScratchFolder folder(std::filesystem::temp_directory_path());
  const auto play = [&](std::uint64_t segments) {
    const ReplayOptions options{.config = {.disk = {.path = folder.path(), .size = 64_MiB}},
                                .capacity_blocks = 20,
                                .segments = segments};
    const ReplayStats stats = replay(trace, start_replay_target(trace, options), segments);
    CHECK(stats.wrong_blocks == 0);
    CHECK(stats.disk_hit_blocks > stats.hit_blocks / 2);
    return stats.blocks - stats.hit_blocks;
  };
  CHECK(play(1) == trace.distinct_blocks());
  CHECK(play(1) == 0);
  CHECK(play(2) == trace.distinct_blocks());
}

TEST_CASE("a block's key depends on its ids, and not on the rest of its trace") {
  Trace first;
  Trace second;
  first.add_request(std::vector<BlockId>{{1}, {2}});
  second.add_request(std::vector<BlockId>{{7}, {2}});
  second.add_request(std::vector<BlockId>{{1}, {2}});
  CHECK(first.requests()[0] == second.requests()[1]);
  CHECK(first.requests()[0][0] != second.requests()[0][0]);
  CHECK(first.requests()[0][1] != second.requests()[0][1]);
}

}  // namespace
}  // namespace kvactor::cli
