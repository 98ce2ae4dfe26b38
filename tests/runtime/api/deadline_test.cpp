#include "tests/support/catch.hpp"
#include "tests/support/world.hpp"

namespace kvactor::test {
namespace {

using enum Code;

TEST_CASE("every kind of operation ends at its deadline, whichever actor has stalled") {
  const std::string stalled = GENERATE("meta_lookup", "session", "storage", "copy_stream");
  CAPTURE(stalled);
  World world({.runs_short_calls = false});
  const Cache cache = world.open(spec_of(64));
  const auto keys = chain(1, 2);
  REQUIRE(put(cache, keys).ok());
  const WriteSession session = *cache.begin_write(chain(2, 2), 1h).wait();
  Blocks blocks(keys, 64);
  world.freeze(stalled);

  const Options soon{.timeout = 10ms};
  const auto ends = [&](const auto& operation, std::vector<std::string> needs) {
    const Duration start = world.elapsed();
    const bool is_stuck = std::ranges::count(needs, stalled) != 0;
    CHECK(operation.wait().code() == (is_stuck ? sdk_timeout : ok));
    CHECK(world.elapsed() - start == (is_stuck ? 10ms : 0ms));
  };
  ends(cache.match(keys, soon), {"meta_lookup"});
  ends(cache.inspect(keys, soon), {"meta_lookup"});
  ends(cache.load(keys, blocks, soon), {"storage", "copy_stream"});
  ends(cache.save(chain(3, 2), blocks, soon), {"meta_lookup", "session", "storage", "copy_stream"});
  ends(cache.begin_write(chain(4, 2), 1s, soon), {"meta_lookup", "session"});
  ends(cache.write(session, blocks, soon), {"session", "storage", "copy_stream"});
  ends(cache.finish_write(session, {.timeout = 10ms, .skip = Mask::first(2)}),
       {"meta_lookup", "session"});
  ends(cache.remove(keys, soon), {"meta_lookup", "storage"});
  ends(cache.reset(soon), {"meta_lookup", "storage"});

  world.thaw();
  CHECK(world.leaks().empty());
  CHECK(put(cache, chain(3, 2))->codes == Codes{ok, ok});
  CHECK(serves(cache, chain(3, 2)));
}

TEST_CASE("the configured timeouts apply, and a timeout may be for ever") {
  World world({.runs_short_calls = false});
  const Cache cache = world.open(spec_of(64));
  world.freeze("meta_lookup");
  const auto found = cache.match(chain(1, 2), {.skip = Mask::first(1)}).wait();
  CHECK(found->codes == Codes{skipped, sdk_timeout});
  CHECK(world.elapsed() == 100ms);
  CHECK(put(cache, chain(1, 1)).code() == sdk_timeout);
  CHECK(world.elapsed() == 2100ms);

  const auto patient = cache.match(chain(1, 1), {.timeout = Duration::max()});
  CHECK_FALSE(patient.wait_for(1min));
  world.thaw();
  CHECK(patient.wait_for(Duration::max()));
  CHECK(patient.wait().ok());
}

TEST_CASE("a load that is stopped leaves the caller's buffer alone") {
  const Code reason = GENERATE(sdk_timeout, cancelled, shut_down);
  const std::size_t chunks = GENERATE(0, 1, 5);
  World world({.seed = GENERATE(1U, 2U)});
  const Cache cache = world.open(spec_of(1_MiB));
  const auto keys = chain(1, 8);
  REQUIRE(put(cache, keys).ok());

  Blocks blocks(8, 1_MiB);
  const std::size_t before = world.chunks_copied();
  const Load load = cache.load(keys, blocks, {.timeout = 2ms});
  world.run_until([&] { return world.chunks_copied() == before + chunks; });
  world.freeze("copy_stream");
  if (reason == cancelled) load.cancel();
  if (reason == shut_down) world.runtime().shutdown();
  REQUIRE(load.wait()->codes == Codes(8, reason));

  blocks.clear();
  world.thaw();
  world.run_until_idle();
  CHECK(all_are(blocks.all(), untouched));
  CHECK(world.chunks_copied() == before + chunks);
}

TEST_CASE("an operation does not complete while a chunk of it is being copied") {
  const bool is_load = GENERATE(false, true);
  World world({.lanes = 1});
  const Cache cache = world.open(spec_of(1_MiB));
  REQUIRE(put(cache, chain(1, 4)).ok());
  Blocks blocks(4, 1_MiB);
  const Options soon{.timeout = 1ms};
  const Operation<Report> operation =
      is_load ? cache.load(chain(1, 4), blocks, soon) : cache.save(chain(2, 4), blocks, soon);

  int chunks = 0;
  world.on_chunk([&] {
    ++chunks;
    world.advance(1min);
    CHECK_FALSE(operation.ready());
    // The slots stay too.
    CHECK_THAT(world.leaks(), says("1 leases"));
    return ok;
  });
  CHECK(operation.wait().code() == sdk_timeout);
  CHECK(chunks == 1);
  CHECK(world.leaks().empty());
  CHECK(prefix(cache, chain(2, 4)) == 0);
}

TEST_CASE("lanes see a deadline or a cancellation without being told") {
  const Code reason = GENERATE(sdk_timeout, cancelled);
  World world;
  const Cache cache = world.open(spec_of(1_MiB));
  REQUIRE(put(cache, chain(1, 8)).ok());
  Blocks blocks(8, 1_MiB);
  const Load load = cache.load(chain(1, 8), blocks, {.timeout = 1ms});
  world.run_until([&] { return world.chunks_copied() == 9; });

  world.freeze("transfer");
  if (reason == cancelled) load.cancel();
  if (reason == sdk_timeout) world.skip(1ms);
  world.run_until_idle();
  CHECK(world.chunks_copied() == 9);
  world.thaw();
  CHECK(load.wait().code() == reason);
}

TEST_CASE("a save that is cancelled after any message leaves whole blocks or none") {
  for (int steps = 0;; ++steps) {
    World world({.pool_bytes = 64_KiB, .seed = static_cast<std::uint64_t>(steps)});
    const Cache cache = world.open(spec_of(4_KiB));
    const auto keys = chain(1, 7);
    auto blocks = std::make_unique<Blocks>(keys, 4_KiB);
    const auto save = cache.save(keys, *blocks);
    for (int step = 0; step < steps; ++step) world.step();
    save.cancel();
    const auto saved = save.wait();
    blocks = nullptr;

    // At once: nothing of the cancelled save may look like another writer's.
    const auto again = put(cache, keys);
    CHECK(again->count(already_stored) >= saved->count(ok));
    CHECK(again.ok());
    CHECK(serves(cache, keys));
    CHECK(world.leaks().empty());
    CHECK(world.parts_in_pool() == 7);
    if (saved.ok()) break;
    CHECK(saved.code() == cancelled);
  }
}

}  // namespace
}  // namespace kvactor::test
