#include "core/model/keys.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <numeric>
#include <random>

#include "core/index/key_table.hpp"
#include "core/model/item.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

using core::chain_keys;
using Keys = std::vector<Key>;

template <class Token>
std::vector<Token> counting(Token first, std::size_t count) {
  std::vector<Token> tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

// The answers come from Python, and stored caches depend on them:
//
//     link = hashlib.sha256(b"\0" + salt).digest()[:16]
//     for block in blocks:
//         tokens = struct.pack(f"<{len(block)}q", *block)
//         link = hashlib.sha256(b"\1" + link + tokens).digest()[:16]
//         print(link.hex())
TEST_CASE("keys are the documented chain of SHA-256") {
  using namespace std::string_view_literals;
  CHECK(chain_keys(counting<std::int64_t>(1, 10), 4, "") ==
        Keys{{0x739f08ad742d9693, 0x903c7c968ad7ccaa}, {0xcf50a46974b0d18b, 0x91a5c9352d7b04b6}});
  CHECK(chain_keys(counting<std::int64_t>(0, 32), 16, "tenant\0a"sv) ==
        Keys{{0x0d6c6d3d12148a9a, 0x5d87e7c90701ae18}, {0x7d28eb16d21d7b62, 0xe9a834c05809bb4b}});
  const std::array<std::int64_t, 4> extremes{-1, -(1LL << 31), (1LL << 31) - 1, 1LL << 40};
  CHECK(chain_keys(extremes, 2, "") ==
        Keys{{0x0823dab40b051ae1, 0x8cc72a546a2d954b}, {0x3d48fb6fcc71e00b, 0x7b44d677a9bcd06c}});
}

TEST_CASE("tokens of 32 and of 64 bits give the same keys") {
  for (const std::int32_t first : {std::numeric_limits<std::int32_t>::min(), -20, 150'000}) {
    CHECK(chain_keys(counting<std::int32_t>(first, 50), 16, "salt") ==
          chain_keys(counting<std::int64_t>(first, 50), 16, "salt"));
  }
}

TEST_CASE("less than a block of tokens has no key") {
  CHECK(chain_keys(counting<std::int32_t>(0, 0), 16, "").empty());
  CHECK(chain_keys(counting<std::int32_t>(0, 15), 16, "").empty());
}

TEST_CASE("a changed token changes the keys from its block on") {
  std::vector<std::int32_t> tokens = counting<std::int32_t>(0, 12);
  const Keys before = chain_keys(tokens, 4, "");
  ++tokens[4];
  const Keys after = chain_keys(tokens, 4, "");
  CHECK(after[0] == before[0]);
  CHECK(after[1] != before[1]);
  CHECK(after[2] != before[2]);
}

TEST_CASE("a key table agrees with std::map as it grows and shrinks") {
  // Small tables have runs that wrap around their end, and the largest splits into shards.
  const std::uint32_t side = GENERATE(2U, 6U, 30U, 150U);
  CAPTURE(side);
  const std::uint32_t phase_steps = side * side;
  std::mt19937_64 random(1);
  core::KeyTable<std::uint32_t> table;
  std::map<Key, std::uint32_t> model;
  table.erase(Key());
  REQUIRE(table.find(Key()) == nullptr);

  for (std::uint32_t step = 0; step < 10'000 + 3 * phase_steps; ++step) {
    const Key key{random() % side, random() % side};
    const std::uint32_t* found = table.find(key);
    REQUIRE((found != nullptr) == model.contains(key));
    if (found != nullptr) REQUIRE(*found == model.at(key));

    const bool growing = step / phase_steps % 2 == 0;
    if ((random() % 8 != 0) == growing) {
      const auto [value, inserted] = table.insert(key, step);
      REQUIRE(inserted == model.emplace(key, step).second);
      REQUIRE(*value == model.at(key));
    } else {
      table.erase(key);
      model.erase(key);
    }
    REQUIRE(table.size() == model.size());
  }
}

TEST_CASE("a batch of any length is looked up in order, each item in its part's table") {
  std::vector<core::KeyTable<std::uint32_t>> by_part(2);
  std::vector<core::Item> items;
  for (std::uint32_t length = 0; length < 100; ++length) {
    for (const std::uint32_t limit : {length + 1, length / 2 + 1}) {
      std::uint32_t visits = 0;
      core::visit_prefetched(by_part, std::span<const core::Item>(items),
                             [&](std::size_t i, auto& table, const auto& key) {
                               const std::uint32_t* found = table.find(key);
                               REQUIRE((i == visits && found != nullptr && *found == i));
                               return ++visits < limit;
                             });
      REQUIRE(visits == std::min(length, limit));
    }
    items.push_back({{0, length / 2}, length % 2, length / 2});
    by_part[items.back().part].insert(items.back().key, length);
  }
}

TEST_CASE("keys as regular as 1, 2, 3 spread over the shards and within them") {
  const Key stride = GENERATE(Key{0, 1}, Key{1, 0}, Key{1, 1}, Key{0, 1ULL << 32});
  CAPTURE(stride.high, stride.low);
  constexpr int buckets = 128;
  constexpr int mean = 1024;
  std::array<int, buckets> by_top{};
  std::array<int, buckets> by_bottom{};
  for (std::uint64_t i = 0; i < buckets * mean; ++i) {
    const std::uint64_t hash = core::KeyHash()({i * stride.high, i * stride.low});
    ++by_top[hash >> 57U];
    ++by_bottom[hash % buckets];
  }
  CHECK(std::ranges::max(by_top) < 2 * mean);
  CHECK(std::ranges::max(by_bottom) < 2 * mean);
}

}  // namespace
}  // namespace kvactor::test
