#include "core/gds/direct_load.hpp"
#include "core/gds/direct_queue.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::core {
namespace {

using namespace std::chrono_literals;

constexpr Time now{};

TEST_CASE("direct reads start by urgency, each with a reader and a range of its own") {
  DirectQueue queue({.readers = 2, .staging_bytes = 16_KiB});
  queue.push({1, 0}, now + 3s, 4_KiB, 1);
  queue.push({2, 0}, now + 1s, 4_KiB, 1);
  queue.push({3, 0}, now + 2s, 8_KiB, 1);
  const auto first = queue.start_next(now).value();
  const auto second = queue.start_next(now).value();
  CHECK((first.id.first == 2 && first.reader == 0 && first.staging_offset == 0));
  CHECK((second.id.first == 3 && second.reader == 1 && second.staging_offset == 4_KiB));
  CHECK_FALSE(queue.start_next(now));
  queue.read_ended(1);
  const auto third = queue.start_next(now).value();
  CHECK((third.id.first == 1 && third.reader == 1 && third.staging_offset == 12_KiB));
}

TEST_CASE("a large direct read waits for room, and holds up smaller ones until it is withdrawn") {
  DirectQueue queue({.readers = 4, .staging_bytes = 16_KiB});
  for (std::uint64_t window = 0; window < 2; ++window) {
    queue.push({1, window}, now, 8_KiB, 1);
    queue.read_ended(queue.start_next(now).value().reader);
  }
  queue.push({2, 0}, now + 1s, 12_KiB, 1);
  queue.push({3, 0}, now + 2s, 8_KiB, 1);
  queue.release(0);
  CHECK_FALSE(queue.start_next(now));
  queue.withdraw({2, 0});
  CHECK(queue.start_next(now).value().staging_offset == 0);
  queue.release(0);
  CHECK_FALSE(queue.is_idle());
  queue.release(8_KiB);
  CHECK(queue.is_idle());
}

TEST_CASE("the direct queue stalls when a read is overdue for its size") {
  DirectQueue queue({.readers = 2});
  queue.push({1, 0}, now, 32_MiB, 2);
  queue.push({1, 1}, now, 4_KiB, 1);
  CHECK_FALSE(queue.stalls_at());
  while (queue.start_next(now)) continue;
  CHECK(queue.stalls_at() == now + 501ms);
  queue.read_ended(1);
  CHECK(queue.stalls_at() == now + 822ms);
}

/// Blocks of two parts, with these sizes in turn.
DirectLoad load_of(const DirectSettings& settings, const std::vector<std::uint64_t>& sizes) {
  std::vector<Item> items(sizes.size());
  std::vector<FilePart> parts(sizes.size());
  for (std::uint32_t i = 0; i < sizes.size(); ++i) {
    items[i] = {{}, i % 2, i / 2};
    parts[i].descriptor.size_bytes = sizes[i];
  }
  return {settings, {std::move(items), std::move(parts)}};
}

std::byte somewhere;

TEST_CASE("a direct load reads one window while it scatters another, and no more") {
  DirectLoad load = load_of({.staging_bytes = 16_KiB}, std::vector<std::uint64_t>(6, 4_KiB));
  CHECK(load.next_window().value().parts.size() == 2);
  CHECK(load.next_window().value().first == 2);
  CHECK_FALSE(load.next_window());
  CHECK_FALSE(load.next_scatter());

  load.window_read(0, {.parts = {&somewhere, &somewhere}}, nullptr);
  CHECK(load.next_scatter().value().grant.items.size() == 2);
  load.window_read(2, {.parts = {&somewhere, nullptr}}, nullptr);
  CHECK_FALSE(load.next_scatter());
  CHECK_FALSE(load.next_window());
  load.scatter_ended();
  CHECK(load.next_window().value().first == 4);
  CHECK(load.next_scatter().value().grant.items.size() == 1);
  load.window_read(4, {.parts = {nullptr, nullptr}}, nullptr);
  CHECK_FALSE(load.is_done());
  load.scatter_ended();
  CHECK(load.is_done());
  const DirectLoad::Loaded loaded = load.take_loaded();
  REQUIRE(loaded.items.size() == 2);
  CHECK(loaded.items.back().block == 0);
  CHECK(load.take_loaded().items.empty());
}

TEST_CASE("a direct load leaves out the blocks with a part that is packed or too large") {
  DirectLoad load =
      load_of({.staging_bytes = 16_KiB}, {4_KiB, 4_KiB - 1, 16_KiB, 4_KiB, 4_KiB, 16_KiB + 1});
  while (const auto window = load.next_window()) {
    REQUIRE(window->parts.size() == 1);
    load.window_read(window->first, {.parts = {&somewhere}}, nullptr);
  }
  CHECK(load.take_loaded().items.empty());
  REQUIRE(load.next_scatter());
  load.scatter_ended();
  const DirectLoad::Loaded loaded = load.take_loaded();
  REQUIRE(loaded.items.size() == 2);
  CHECK(loaded.items.front().block == 1);
}

TEST_CASE("a direct load asks for no more after a read that failed as a whole") {
  DirectLoad load = load_of({.staging_bytes = 16_KiB}, std::vector<std::uint64_t>(8, 8_KiB));
  load.window_read(load.next_window().value().first, {Code::overloaded}, nullptr);
  CHECK_FALSE(load.next_window());
  CHECK(load.is_done());
  CHECK(load.take_loaded().items.empty());
}

}  // namespace
}  // namespace kvactor::core
