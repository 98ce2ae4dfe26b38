// The promises, while a load is on its way through cuFile.

#include <deque>
#include <latch>

#include "tests/cuda/gds_simulated.hpp"

namespace kvactor::test {
namespace {

using enum Code;
using stand_in::cufile;

TEST_CASE("the next window is read while one waits to be scattered, and staging bounds that") {
  SimulatedGds rig({.blocks = 32});
  rig.world.freeze("gpu_stream");
  const GpuBlocks other(32, 64_KiB);
  const Load first = rig.load();
  const Load second = rig.cache.load(rig.keys, other, at_once);
  rig.world.run_until_idle();
  CHECK(cufile().reads == std::vector<std::size_t>{128_KiB, 128_KiB});
  CHECK(rig.target.is_untouched());
  rig.world.thaw();
  CHECK((first.wait().ok() && second.wait().ok()));
  CHECK((rig.target.holds(rig.keys) && other.holds(rig.keys)));
  CHECK(rig.blocks_through_cufile() == 64);
  CHECK(rig.leaks().empty());
}

TEST_CASE("a load that ends during a cuFile read leaves the caller's buffers alone") {
  const Code code = GENERATE(sdk_timeout, cancelled);
  SimulatedGds rig;
  rig.world.freeze("direct_reader");
  const Load load = rig.load(100ms);
  rig.world.run_until_idle();
  REQUIRE(rig.world.mailbox("direct_reader") == 1);
  if (code == cancelled) load.cancel();
  CHECK(load.wait()->codes == Codes(8, code));
  CHECK(rig.world.elapsed() == (code == cancelled ? 0ms : 100ms));
  rig.world.thaw();
  CHECK(rig.leaks().empty());
  stand_in::catch_up();
  CHECK(cufile().reads.size() == 1);
  CHECK(rig.target.is_untouched());
  CHECK(rig.serves_all());
}

TEST_CASE("a load that is stopped keeps the pool's blocks, and those that were scattered") {
  SimulatedGds rig({.blocks = 16});
  REQUIRE(rig.cache.prefetch(std::span(rig.keys).first(3)).wait().ok());
  const std::size_t windows = GENERATE(0, 2);
  if (windows == 0) rig.world.freeze("direct_reader");
  const Load load = rig.load(100ms);
  while (cufile().reads.size() < windows) {
    if (!rig.world.step()) rig.world.skip(1ms);
  }
  rig.world.freeze("direct_reader");
  const Result<Report> loaded = load.wait();
  CHECK(loaded.code() == sdk_timeout);
  CHECK(loaded->blocks == 3 + 2 * windows);
  CHECK(loaded->count(sdk_timeout) == 13 - 2 * windows);
  rig.world.thaw();
  CHECK(rig.leaks().empty());
}

TEST_CASE("while a cuFile read hangs, loads go through the pool, and afterwards past it again") {
  SimulatedGds rig({.blocks = 16, .queued_operations = 2});
  const GpuBlocks half(8, 64_KiB);
  const auto first_half = std::span(rig.keys).first(8);
  rig.world.freeze("direct_reader");
  // None of these may keep a keep-alive, but the first.
  for (int i = 0; i < 100; ++i) REQUIRE(rig.load(1ms).wait().code() == sdk_timeout);
  CHECK(rig.cache.load(first_half, half).wait().ok());
  CHECK(half.holds(first_half));
  CHECK(rig.blocks_through_cufile() == 0);
  rig.world.thaw();
  rig.world.run_until_idle();
  CHECK(rig.serves_all());
  CHECK(rig.blocks_through_cufile() == 8);
  CHECK(rig.leaks().empty());
}

TEST_CASE("a block that is removed or reset during its cuFile read does not count as loaded") {
  SimulatedGds rig({.blocks = 4});
  rig.world.freeze("direct_reader");
  const Load load = rig.load();
  rig.world.run_until_idle();
  const auto second = std::span(rig.keys).subspan(1, 1);
  Codes expected{ok, voided, ok, ok};
  SECTION("removed") {
    REQUIRE(rig.cache.remove(second).wait().ok());
  }
  SECTION("removed and saved again") {
    REQUIRE(rig.cache.remove(second).wait().ok());
    REQUIRE(put(rig.cache, second, {}, 1).ok());
    REQUIRE(rig.cache.flush().wait().ok());
  }
  SECTION("reset") {
    REQUIRE(rig.cache.reset().wait().ok());
    expected.assign(4, voided);
  }
  rig.world.thaw();
  CHECK(load.wait()->codes == expected);
  CHECK(rig.statistics().hits.disk == static_cast<std::size_t>(std::ranges::count(expected, ok)));
  CHECK(rig.leaks().empty());
}

TEST_CASE("a file that the disk drops before its cuFile read costs only misses") {
  SimulatedGds rig({.disk_bytes = 4_MiB});
  rig.world.freeze("direct_reader");
  const Load load = rig.load();
  rig.world.run_until_idle();
  REQUIRE(put(rig.cache, chain(2, 100)).ok());
  REQUIRE(rig.cache.flush().wait().ok());
  rig.world.thaw();
  CHECK(load.wait()->codes == Codes(8, miss));
  CHECK_FALSE(cufile().reads.empty());
  CHECK(rig.target.is_untouched());
  CHECK(rig.leaks().empty());
}

TEST_CASE("a block whose record is dropped after its cuFile read is loaded again if it is held") {
  SimulatedGds rig({.blocks = 2, .disk_bytes = 4_MiB});
  rig.world.freeze("gpu_stream");
  const Load load = rig.load();
  rig.world.run_until_idle();
  REQUIRE(cufile().bytes_read == 128_KiB);
  REQUIRE(rig.cache.prefetch(std::span(rig.keys).first(1)).wait().ok());
  REQUIRE(put(rig.cache, chain(2, 100)).ok());
  REQUIRE(rig.cache.flush().wait().ok());
  rig.world.thaw();
  CHECK(load.wait()->codes == Codes{ok, voided});
  CHECK(rig.statistics().hits.memory == 1);
  CHECK(rig.statistics().hits.disk == 0);
  CHECK(rig.leaks().empty());
}

TEST_CASE("loads that GDS gives up do not wait for room that their own later blocks hold") {
  constexpr std::size_t loads = 8;
  constexpr std::size_t per_load = 64;
  SimulatedGds rig({.spec = spec_of({{"small", 4_KiB}, {"large", 16_KiB}}),
                    .blocks = loads * per_load,
                    .pool_bytes = 4_MiB});
  cufile().driver_open_code = 5001;
  const Warnings warnings;
  const auto keys_of = [&](std::size_t load) {
    return std::span(rig.keys).subspan(load * per_load, per_load);
  };
  // GDS never takes a block that is partly in the pool. It takes the others, and then fails.
  for (std::size_t i = 0; i < loads; ++i) {
    REQUIRE(rig.cache.prefetch(keys_of(i).first(per_load / 2), {.parts = {"small"}}).wait().ok());
  }
  std::deque<GpuBlocks> targets;
  for (std::size_t i = 0; i < loads; ++i) targets.emplace_back(per_load, 20_KiB);
  std::vector<Load> started(loads);
  for (std::size_t i = 0; i < loads; ++i) {
    started[i] = rig.cache.load(keys_of(i), targets[i], at_once);
  }
  for (std::size_t i = 0; i < loads; ++i) {
    CHECK(started[i].wait().code() == ok);
    CHECK(targets[i].holds(keys_of(i)));
  }
  CHECK(rig.leaks().empty());
}

TEST_CASE("staging is not reused while a scatter from it is queued on the GPU") {
  SimulatedGds rig(
      {.blocks = 2, .backends = Backends::none().add("GDS", {{"buffer_size", "64KiB"}})});
  const GpuBlocks block(1, 64_KiB);
  const auto first = std::span(rig.keys).first(1);
  const auto second = std::span(rig.keys).last(1);
  rig.world.freeze("gpu_stream");
  const Load stuck = rig.cache.load(first, block, {.timeout = 10ms, .after = After::nothing()});
  rig.world.run_until_idle();
  stand_in::hang(0);
  rig.world.thaw();
  CHECK(stuck.wait().code() == buffers_not_released);
  const Load next = rig.cache.load(second, block, at_once);
  rig.world.advance(100ms);
  CHECK(cufile().reads.size() == 1);
  stand_in::heal();
  CHECK(next.wait().ok());
  CHECK(block.holds(second));
  CHECK(rig.leaks().empty());
}

TEST_CASE("a GDS load that is stopped after any message gives everything back") {
  const bool shuts_down = GENERATE(false, true);
  for (int steps = 0;; ++steps) {
    CAPTURE(steps);
    SimulatedGds rig({.blocks = 3,
                      .backends = Backends::none().add("GDS_MT", {{"buffer_size", "128KiB"}}),
                      .seed = static_cast<std::uint64_t>(steps)});
    const Load load = rig.load();
    for (int step = 0; step < steps; ++step) {
      if (!rig.world.step()) rig.world.skip(100us);
    }
    shuts_down ? rig.world.runtime().shutdown() : load.cancel();
    const Code code = load.wait().code();
    CHECK((code != ok || rig.target.holds(rig.keys)));
    rig.target.clear();
    rig.world.advance(1s);
    stand_in::catch_up();
    CHECK(rig.target.is_untouched());
    if (!shuts_down) CHECK(rig.leaks().empty());
    if (code == ok) break;
    REQUIRE(code == (shuts_down ? shut_down : cancelled));
  }
}

TEST_CASE("a hung cuFile read does not hold up shutdown") {
  SimulatedGds rig;
  rig.world.freeze("direct_reader");
  const Load load = rig.load();
  rig.world.run_until_idle();
  rig.world.runtime().shutdown();
  CHECK(load.wait().code() == shut_down);
  CHECK(rig.world.elapsed() <= 2s);
  CHECK(rig.target.is_untouched());
}

TEST_CASE("another thread's capture survives a load through cuFile") {
  SimulatedGds rig;
  const auto work = [&] {
    CHECK(rig.load().wait().ok());
    CHECK(rig.blocks_through_cufile() == 8);
    rig.world.runtime().shutdown();
    rig.world.run_until_idle();
  };
  CHECK(spares_capture(work));
}

TEST_CASE("on real threads, GDS_MT reads in parallel, and reads that block hold up no load") {
  const GpuCase gpu_case;
  const auto keys = chain(1, 16);
  const DiskFolder folder(spec_of(64_KiB), keys);
  const GpuBlocks target(16, 64_KiB);
  std::latch all_reading(3);
  std::latch released(1);
  cufile().on_read = [&] {
    all_reading.count_down();
    released.wait();
    return std::nullopt;
  };
  Result<Runtime> runtime = Runtime::start(
      folder.config(Backends::none().add("GDS_MT", {{"threads", "3"}, {"buffer_size", "384KiB"}})));
  const Load load = runtime->open(spec_of(64_KiB))->load(keys, target);
  all_reading.wait();
  CHECK(load.wait().ok());
  CHECK(target.holds(keys));
  CHECK(runtime->statistics().disk.gds_read_bytes == 0);
  released.count_down();
}

}  // namespace
}  // namespace kvactor::test
