#include "core/eviction/disk_policy.hpp"

#include <algorithm>
#include <optional>
#include <string_view>
#include <vector>

#include "core/model/limits.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::core {
namespace {

/// A policy for disks of 1,500 parts and no pool, so that it wants 1,000.
struct DiskModel {
  static constexpr std::uint32_t part_bytes = 4096;
  static constexpr std::uint64_t lap_bytes = 1500 * std::uint64_t{part_bytes};

  explicit DiskModel(std::string_view name, std::uint32_t block_parts = 1)
      : policy(make_policy(name)), parts(block_parts) {
    policy.set_room({lap_bytes, UINT32_MAX}, {});
  }

  [[nodiscard]] std::vector<Item> chain(std::uint64_t number, std::uint32_t blocks) const {
    std::vector<Item> items;
    items.reserve(std::size_t{blocks} * parts);
    for (std::uint32_t i = 0; i < blocks * parts; ++i) {
      items.push_back({{number, i / parts}, i % parts, i / parts});
    }
    return items;
  }
  /// Returns how many blocks are worth a write.
  std::size_t request(std::uint64_t number, std::uint32_t blocks, std::optional<bool> reuse = {}) {
    const std::vector<Item> items = chain(number, blocks);
    const std::size_t wanted =
        policy.record_request(0, items, std::vector(items.size(), part_bytes), reuse);
    REQUIRE(wanted % parts == 0);
    return wanted / parts;
  }
  void load(std::uint64_t number, std::uint32_t blocks) {
    const std::vector<Item> items = chain(number, blocks);
    policy.record_load(0, items, std::vector(items.size(), part_bytes));
  }
  [[nodiscard]] std::size_t kept(std::uint64_t number, std::uint32_t blocks) const {
    return std::ranges::count_if(chain(number, blocks),
                                 [&](const Item& item) { return policy.should_keep(0, item); });
  }

  /// Each round has a short and a long request. If `long_ones_return`, the long one is continued
  /// 10 rounds later, and otherwise the short one is after 100. Returns the shares of their blocks
  /// that were worth a write.
  std::pair<double, double> play(std::uint64_t rounds, bool long_ones_return = false) {
    std::size_t of_short = 0;
    std::size_t of_long = 0;
    for (const std::uint64_t end = round + rounds; round < end; ++round) {
      of_short += request(2 * round, 3);
      of_long += request(2 * round + 1, 20);
      long_ones_return ? request(2 * (round - 10) + 1, 21) : request(2 * (round - 100), 4);
    }
    const auto count = static_cast<double>(rounds);
    return {static_cast<double>(of_short) / 3 / count, static_cast<double>(of_long) / 20 / count};
  }

  DiskPolicy policy;
  std::uint32_t parts;
  std::uint64_t round = 1000;
};

TEST_CASE("under saves that never return, the disk's policy wants every new block") {
  DiskModel model(GENERATE(from_range(policy_names)));
  for (std::uint64_t number = 0; number < 2000; ++number) {
    const auto blocks = static_cast<std::uint32_t>(1 + number % 30);
    REQUIRE(model.request(number, blocks) == blocks);
    REQUIRE(model.policy.parts() <= 1000);
  }
  CHECK(model.policy.parts() == 1000);
}

TEST_CASE("the disk's policy declines what has not returned, until the traffic changes") {
  DiskModel model("adaptive");
  model.play(1500);
  const auto [of_short, of_long] = model.play(200);
  CHECK(of_short > 0.95);
  CHECK(of_long < 0.3);
  model.play(300, true);
  CHECK(model.play(100, true).second > 0.95);
}

TEST_CASE("with lru the disk's policy declines nothing") {
  DiskModel model("lru");
  CHECK(model.play(1700) == std::pair(1.0, 1.0));
}

TEST_CASE("the disk's policy follows hints that have proved right") {
  DiskModel model("adaptive");
  std::size_t promised = 0;
  std::size_t denied = 0;
  for (std::uint64_t round = 100; round < 1600; ++round) {
    if (round == 1500) promised = denied = 0;
    promised += model.request(2 * round, 10, true);
    denied += model.request(2 * round + 1, 10, false);
    model.request(2 * (round - 60), 11, false);
  }
  CHECK(promised > 950);
  CHECK(denied < 500);
}

TEST_CASE("the disk's policy wants and keeps the parts of a block together") {
  DiskModel model(GENERATE(from_range(policy_names)), 3);
  model.play(600);
  CHECK(model.policy.parts() == 999);
  for (std::uint64_t number = 2000; number < 2 * model.round; ++number) {
    REQUIRE(model.kept(number, 20) % 3 == 0);
  }
}

TEST_CASE("of a chain that is too long for the disk, the head is worth a write") {
  DiskModel model(GENERATE(from_range(policy_names)));
  CHECK(model.request(1, 1300) == 1000);
}

TEST_CASE("a record is kept if it was saved or loaded in the last half lap, and not removed") {
  DiskModel model(GENERATE(from_range(policy_names)));
  for (const std::uint64_t number : {1, 2, 3, 4}) model.request(number, 5);
  model.policy.record_turn(DiskModel::lap_bytes / 3);
  CHECK(model.kept(1, 5) == 5);
  model.request(2, 5);
  model.load(3, 5);
  model.load(4, 5);
  model.policy.remove(0, model.chain(4, 5));
  // The policy has never heard of these two, as after a restart.
  model.load(5, 5);
  model.policy.record_turn(DiskModel::lap_bytes / 3);
  std::vector<std::size_t> kept;
  for (const std::uint64_t number : {1, 2, 3, 4, 5, 6}) kept.push_back(model.kept(number, 5));
  CHECK(kept == std::vector<std::size_t>{0, 5, 5, 0, 5, 0});
}

TEST_CASE("a record is not kept if those that would go in its place promise more") {
  DiskModel model("adaptive");
  // Every request is continued once, so a block that has returned never returns again.
  for (std::uint64_t number = 100; number < 1000; ++number) {
    model.request(number, 4);
    model.request(number - 20, 5);
  }
  CHECK(model.kept(975, 4) == 4);
  for (const Item& item : model.chain(990, 4)) model.policy.record_drop(0, item);
  model.policy.record_turn(1);
  CHECK(model.kept(975, 4) == 0);
  CHECK(model.kept(990, 4) == 4);
}

TEST_CASE("the disk's policy keeps to the number of parts that fit, and shrinks in short steps") {
  DiskModel model("adaptive");
  model.policy.set_room({1_GiB, 30'000}, {});
  for (std::uint64_t number = 0; number < 30; ++number) model.request(number, 1000);
  CHECK(model.policy.parts() == 20'000);
  model.policy.set_room({1_GiB, 300}, {});
  model.request(100, 1);
  CHECK(model.policy.parts() > 18'000);
  for (std::uint64_t number = 101; number < 130; ++number) model.request(number, 1);
  CHECK(model.policy.parts() == 200);
}

}  // namespace
}  // namespace kvactor::core
