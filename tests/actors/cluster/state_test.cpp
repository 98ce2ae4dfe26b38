// The leader's state machines, and the checks on what other nodes send.

#include "core/cluster/registry.hpp"
#include "core/cluster/slot_addresses.hpp"
#include "core/model/limits.hpp"
#include "core/pool/geometry.hpp"
#include "core/pool/item_lists.hpp"
#include "messages/cluster_wire.hpp"
#include "tests/support/blocks.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

using core::Item;
using core::cluster::History;
using core::cluster::Holders;
using core::cluster::Registry;

std::vector<core::Change> changes(std::span<const Key> keys, bool are_held) {
  std::vector<core::Change> all;
  for (const Key& key : keys) all.push_back({key, 0, are_held ? 1U : 0U});
  return all;
}

std::size_t holders_of(Holders& holders, const Key& key) {
  const Item item{key};
  std::size_t count = 0;
  holders.look_up({&item, 1}, {}, [&](std::size_t, Code, const Holders::List& list) {
    count = list.size();
    return true;
  });
  return count;
}

TEST_CASE("a holder that leaves counts for nothing at once, and is swept in bounded steps") {
  Holders holders(1);
  const Holders::Holder leaving = holders.add_holder();
  const Holders::Holder staying = holders.add_holder();
  const auto keys = chain(1, 100'000);
  holders.apply(leaving, changes(keys, true));
  holders.apply(staying, changes(std::span(keys).first(10), true));
  holders.retire(leaving);
  CHECK(holders_of(holders, keys.front()) == 1);
  CHECK(holders_of(holders, keys.back()) == 0);
  while (holders.needs_sweep()) {
    const std::size_t before = holders.entries();
    holders.sweep();
    CHECK(before - holders.entries() <= core::batch_items);
  }
  CHECK(holders.entries() == 10);
  CHECK(holders.groups() == 1);
}

TEST_CASE("keys that churn through many holders leave nothing behind") {
  Holders holders(1);
  std::vector<Holders::Holder> all(9);
  std::ranges::generate(all, [&] { return holders.add_holder(); });
  for (std::uint64_t number = 0; number < 200; ++number) {
    const auto keys = chain(number, 50);
    for (const auto holder : all) holders.apply(holder, changes(chain(number, 5 * holder), true));
    CHECK(holders_of(holders, keys.front()) == all.size());
    for (const auto holder : all) holders.apply(holder, changes(keys, false));
  }
  CHECK(holders.entries() == 0);
  CHECK(holders.groups() == 0);
}

TEST_CASE("a gap in a node's stream detaches it") {
  Registry registry({64}, {});
  registry.attach({.id = 1}, 1, {}, 1);
  const Item item{{1, 0}};
  REQUIRE(registry.announce(1, 0, 0, changes(chain(1, 1), true)));
  CHECK(registry.seek({}, {&item, 1}, {}, 0, {}).codes == Codes{Code::ok});
  CHECK(!registry.announce(1, 2, 0, {}));
  CHECK(registry.seek({}, {&item, 1}, {}, 0, {}).codes == Codes{Code::miss});
}

TEST_CASE("however two histories have parted, each side drops what the other has removed") {
  const auto live = [](History& history, int deeds, std::uint64_t first_id) {
    for (std::uint64_t id = first_id; deeds != 0; deeds /= 3, ++id) {
      deeds % 3 == 1 ? history.begin_epoch(id) : history.remove({id, {Item{{id, 0}}}});
    }
  };
  History common;
  live(common, GENERATE(0, 1, 2), 10);
  const int leaders_deeds = GENERATE(range(0, 12));
  const int nodes_deeds = GENERATE(range(0, 12));
  History leaders = common;
  History nodes = common;
  live(leaders, leaders_deeds, 20);
  live(nodes, nodes_deeds, 30);

  History met = leaders;
  CHECK(met.merge(nodes, 99) == (nodes_deeds != 0));
  for (auto [own, others] : {std::pair(leaders, nodes), std::pair(nodes, leaders)}) {
    const bool has_reset = own.epoch != common.epoch;
    REQUIRE(own.precedes(met));
    const History::Catchup catchup = own.follow(met);
    CHECK(own.epoch == met.epoch);
    CHECK(own.mark() == met.mark());
    if (catchup.resets || catchup.purges) continue;
    CHECK(others.epoch == common.epoch);
    if (!has_reset) CHECK(catchup.removed.size() == others.mark().count - common.mark().count);
  }
}

TEST_CASE("items and places from another node are checked before they are used") {
  const auto is_valid = [](const std::vector<Item>& items) {
    return messages::are_valid_items(messages::pack(items), 2);
  };
  CHECK(is_valid({{{}, 0, 0}, {{}, 1, 0}, {{}, 0, 5}}));
  CHECK(!is_valid({{{}, 2, 0}}));
  CHECK(!is_valid({{{}, 0, core::max_keys}}));
  CHECK(!is_valid({{{}, 0, 1}, {{}, 0, 1}}));
  CHECK(!messages::are_valid_items("short", 2));

  std::vector<std::byte> pool(1_MiB);
  const std::uint64_t end = core::Geometry(pool.size()).data_bytes();
  const std::vector<std::uint64_t> parts{8_KiB};
  const auto fits = [&](const core::cluster::SlotAddresses& where) {
    return where.in(pool, {Item{}}, parts).has_value();
  };
  CHECK(fits({{4096}, {{0}, {end - 4096}}}));
  CHECK(!fits({{4096}, {{0}, {end - 4095}}}));
  CHECK(!fits({{4096}, {{0}, {UINT64_MAX}}}));
  CHECK(!fits({{4096}, {{0}}}));
  CHECK(!fits({{0}, {}}));
}

TEST_CASE("another node's reply never has more codes than its request had items") {
  const std::vector<Item> items{{{}, 0, 0}, {{}, 0, 1}};
  const auto lend = messages::make<pb::Lend>({}, items);
  const auto admits = [&](Code status, std::size_t count) {
    pb::Codes reply = messages::codes_reply(std::vector(count, Code::ok));
    reply.set_code(static_cast<std::int32_t>(status));
    return messages::code_count_for(lend).admits(reply);
  };
  CHECK((admits(Code::ok, 2) && admits(Code::no_space, 0)));
  CHECK(!admits(Code::ok, 0));
  CHECK(!admits(Code::ok, 3));
  CHECK(!admits(Code::no_space, 3));
}

}  // namespace
}  // namespace kvactor::test
