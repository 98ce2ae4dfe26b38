// What a cluster remembers: the histories of its caches, its list of disks, and their formats.

#include <map>
#include <random>
#include <set>

#include <absl/strings/escaping.h>

#include "core/cluster/archive.hpp"
#include "core/cluster/record_format.hpp"
#include "tests/actors/cluster/sim_records.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

using core::cluster::Archive;
using core::cluster::DiskList;
using core::cluster::DisksRecord;
using Disks = std::vector<core::cluster::Disk>;
using Nodes = std::vector<core::cluster::NodeId>;
using Places = std::vector<std::string>;

/// A node's history, beside a model of what it has taken in and of the blocks that it holds. Each
/// removal and reset is an event, with a number.
struct Witness {
  core::cluster::History history;
  std::set<std::uint64_t> events;
  /// For each key, the events that its node knew when it saved the block.
  std::map<std::uint64_t, std::set<std::uint64_t>> blocks;
  std::uint64_t run = 0;

  void follow(const core::cluster::History& leaders) {
    REQUIRE(history.precedes(leaders));
    const auto catchup = history.follow(leaders);
    REQUIRE((history.epoch == leaders.epoch && history.mark() == leaders.mark()));
    if (catchup.resets || catchup.purges) blocks.clear();
    for (const core::Item& item : catchup.removed) blocks.erase(item.key.low);
  }
};

TEST_CASE("however histories part, restart and meet, no block outlives a removal that was met") {
  constexpr std::uint64_t keys = 6;
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    CAPTURE(seed);
    std::mt19937_64 random(seed);
    std::array<Witness, 3> nodes;
    // The key that each event has removed. A reset is not in here.
    std::map<std::uint64_t, std::uint64_t> removed;
    for (std::uint64_t event = 1; event <= 60; ++event) {
      Witness& node = nodes.at(random() % nodes.size());
      Witness& other = nodes.at(random() % nodes.size());
      core::cluster::History next = node.history;
      const std::uint64_t key = random() % keys;
      if (const std::uint64_t draw = random() % 20; draw < 6) {
        node.blocks.emplace(key, node.events);
      } else if (draw < 12) {
        if (node.run == 0) node.run = event;
        // Two long ones push everything before them out of the log.
        const std::size_t items = seed % 8 == 0 ? 17'000 : 1;
        next.remove({node.run, std::vector(items, core::Item{{0, removed[event] = key}})});
        node.events.insert(event);
      } else if (draw < 13) {
        next.begin_epoch(event);
        node.run = 0;
        node.events.insert(event);
      } else if (draw < 15) {
        next = node.history = {next.epoch, {}, next.mark()};
        node.run = 0;
      } else {
        next.merge(other.history, event);
        other.follow(next);
        node.events.insert(other.events.begin(), other.events.end());
        other.events = node.events;
        node.run = other.run = 0;
      }
      node.follow(next);
      for (const Witness* each : {&node, &other}) {
        for (const auto& [held, known] : each->blocks) {
          const auto forbids = [&, held_key = held, &before = known](std::uint64_t later) {
            return !before.contains(later) &&
                   (!removed.contains(later) || removed.at(later) == held_key);
          };
          REQUIRE(std::ranges::none_of(each->events, forbids));
        }
      }
    }
  }
}

TEST_CASE("a node that is only behind costs the others nothing, however far the log has moved") {
  core::cluster::History leaders;
  leaders.remove({1, {core::Item{}}});
  const core::cluster::History behind = leaders;
  for (std::size_t count = 0; count < 3000; ++count) leaders.remove({2 + count / 1000, {{}}});
  CHECK(!leaders.merge(behind, 99));
  leaders.begin_epoch(7);
  CHECK(!leaders.merge(behind, 99));
}

TEST_CASE("copies of the list of disks agree, in whichever order they are merged") {
  const Disks both{{1, "a:/kv"}, {2, "b:/kv"}};
  const Disks first{both[0]};
  DiskList joined;
  REQUIRE(joined.admit(both));
  CHECK(!joined.admit(both));
  CHECK(joined.away(first) == Places{"b:/kv"});
  DiskList forgotten = joined;
  CHECK_THAT(forgotten.forget("a:/kv", first).message(), says("These are away: b:/kv"));
  REQUIRE(forgotten.forget("b:/kv", first).ok());
  CHECK(!forgotten.merge(joined));
  CHECK(forgotten.away(first).empty());

  DiskList returned = forgotten;
  REQUIRE(returned.admit(both));
  CHECK(!returned.merge(forgotten));
  CHECK(joined.merge(returned));
  CHECK(forgotten.merge(returned));
  CHECK((joined == returned && forgotten == returned));
  CHECK(returned.away(first) == Places{"b:/kv"});
}

TEST_CASE("a new disk takes over from one that is away at its place, and from no other") {
  DiskList disks;
  disks.admit(Disks{{1, "a:/kv"}, {2, "a:/kv"}, {3, "b:/kv"}});
  CHECK(!disks.admit(Disks{{2, "a:/kv"}, {2, "copy:/kv"}}));
  const Disks present{{2, "a:/kv"}, {4, "a:/kv"}};
  disks.admit(present);
  CHECK(disks.away(present) == Places{"b:/kv"});
  CHECK(disks.away({}).size() == 3);
}

TEST_CASE("format 1 of the records stays readable, and any damage to one is noticed") {
  const std::string disks = absl::HexStringToBytes(
      "07000000000000000900000000000000020000000000000001000000000000000500000000000000"
      "613a2f6b76b51556fb00000000");
  const std::string history = absl::HexStringToBytes(
      "03000000000000000400000000000000010000000000000008000000000000000100000000000000"
      "05000000000000000600000000000000080000000000000001000000000000000a00000000000000"
      "0b0000000000000001000000000000001cc75cbb00000000");
  const DisksRecord listed{7, {{{9, {"a:/kv", 2, true}}}}};
  const core::cluster::History lived{{3, 4}, {{5, 6}}, {1, 8}, {{8, {{{10, 11}, 1}}}}};
  CHECK(encode(listed) == disks);
  CHECK(encode(lived) == history);
  const std::string pools =
      absl::HexStringToBytes("070000000000000009000000000000000f2f8b9c00000000");
  CHECK(core::cluster::encode(Nodes{7, 9}) == pools);
  CHECK(core::cluster::decode_pools(pools) == Nodes{7, 9});
  CHECK(encode(core::cluster::decode_disks(disks).value_or(DisksRecord{})) == disks);
  CHECK(encode(core::cluster::decode_history(history, 2).value_or(core::cluster::History{})) ==
        history);
  CHECK(!core::cluster::decode_history(history, 1));
  for (std::size_t at = 0; at < disks.size(); ++at) {
    std::string flipped = disks;
    flipped[at] ^= 1;
    CHECK(!core::cluster::decode_disks(flipped));
    CHECK(!core::cluster::decode_disks(disks.substr(0, at)));
  }
}

TEST_CASE("a history never replaces a record that knows more, as a deposed leader's would") {
  Shelf shelf;
  Archive archive({std::make_shared<SimRecords>(shelf)}, 1, [](const std::string&) {});
  core::cluster::History older;
  older.remove({1, {core::Item{}}});
  core::cluster::History newer = older;
  newer.remove({2, {core::Item{}}});
  REQUIRE(!*archive.write_history({}, 1, newer));
  const Shelf before = shelf;
  const std::optional<core::cluster::History> recorded = *archive.write_history({}, 1, older);
  CHECK((recorded && recorded->mark() == newer.mark()));
  CHECK(shelf == before);
}

TEST_CASE("a damaged list of disks is not taken for an empty one") {
  Shelf shelf{{core::cluster::disks_record_name, "damaged"}};
  Archive archive({std::make_shared<SimRecords>(shelf)}, 1, [](const std::string&) {});
  DiskList disks;
  REQUIRE(archive.update(disks, [](DiskList&) {}).ok());
  CHECK(disks.away({}) == Places{"unknown"});
}

TEST_CASE("a damaged list of pools is not taken for an empty one, by the next leader either") {
  Shelf shelf{{core::cluster::pools_record_name, "damaged"}};
  Archive archive({std::make_shared<SimRecords>(shelf)}, 1, [](const std::string&) {});
  const auto leads = [] { return true; };
  CHECK(*archive.update_pools({5}, true, leads) == Nodes{Archive::unknown_pool});
  CHECK(*archive.update_pools({6}, false, leads) == Nodes{Archive::unknown_pool, 5});
  CHECK(*archive.update_pools({}, false, leads) == Nodes{6});
  CHECK(archive.update_pools({}, true, leads)->empty());
}

}  // namespace
}  // namespace kvactor::test
