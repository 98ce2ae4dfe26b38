// Blocks move between hosts on direct links, which the leader has no part in.

#include <deque>
#include <utility>

#include "core/link/frame.hpp"
#include "core/model/limits.hpp"
#include "messages/link.pb.h"
#include "tests/actors/cluster/sim_cluster.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

TEST_CASE("blocks of any size cross a link both ways, however its bytes are cut") {
  const std::uint64_t size_bytes = GENERATE(as<std::uint64_t>(), 24, 64_KiB + 1, 700_KiB);
  SimCluster cluster(spec_of({{"large", size_bytes}, {"small", 100}}), Spread::many_hosts,
                     GENERATE(1, 2));
  cluster.streams().path = GENERATE(core::link::Path::tcp, core::link::Path::tls);
  cluster.streams().buffer_bytes = GENERATE(4_KiB, 1_MiB);
  const Node& keeper = cluster.add({.is_keeper = true});
  const Node& writer = cluster.add({.pool_bytes = 0});
  const Node& reader = cluster.add();
  REQUIRE(put(writer.cache, chain(1, 3))->count(Code::ok) == 3);
  CHECK(serves(reader.cache, chain(1, 3)));
  CHECK(keeper.statistics().cluster.received_bytes == 3 * (size_bytes + 100));
  CHECK(reader.statistics().cluster.received_bytes == 3 * (size_bytes + 100));
  CHECK(cluster.leaks().empty());
}

TEST_CASE("a load after a match sends nothing to the leader") {
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  const Node& leader = cluster.add({.pool_bytes = 0});
  const Node& holder = cluster.add();
  const Node& reader = cluster.add({.pool_bytes = 0});
  REQUIRE(put(holder.cache, chain(1, 8)).ok());
  REQUIRE(prefix(reader.cache, chain(1, 12)) == 8);
  cluster.run_until_idle();

  const std::uint64_t before = leader.link_bytes;
  CHECK(serves(reader.cache, chain(1, 8)));
  cluster.run_until_idle();
  CHECK(leader.link_bytes == before);
}

TEST_CASE("a load that keeps a copy does not wait for the leader") {
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  Node& leader = cluster.add({.pool_bytes = 0});
  const Node& holder = cluster.add();
  Node& reader = cluster.add();
  REQUIRE(put(holder.cache, chain(1, 8)).ok());
  REQUIRE(prefix(reader.cache, chain(1, 8)) == 8);
  leader.is_frozen = true;
  const Duration before = cluster.elapsed();
  CHECK(serves(reader.cache, chain(1, 8)));
  CHECK(cluster.elapsed() == before);
  CHECK(reader.parts_in_pool() == 8);
}

TEST_CASE("a load finds another holder when the one that its match named has gone") {
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  cluster.add({.pool_bytes = 0});
  Node& first = cluster.add();
  const Node& second = cluster.add();
  const Node& reader = cluster.add({.pool_bytes = 0});
  REQUIRE(put(first.cache, chain(1, 2)).ok());
  REQUIRE(prefix(reader.cache, chain(1, 2)) == 2);
  REQUIRE(serves(second.cache, chain(1, 2)));
  cluster.run_until_idle();
  first.kill();
  CHECK(serves(reader.cache, chain(1, 2)));
}

TEST_CASE("reads between healthy nodes go on through a short change of leader") {
  SimCluster cluster(spec_of(64_KiB), Spread::many_hosts, GENERATE(1, 2, 3));
  Node& leader = cluster.add({.pool_bytes = 0});
  Node& next = cluster.add({.pool_bytes = 0, .loses_elections = true});
  const Node& holder = cluster.add({.loses_elections = true});
  const Node& reader = cluster.add(
      {.pool_bytes = GENERATE(as<std::uint64_t>(), 0, 16_MiB), .loses_elections = true});
  for (const std::uint64_t number : {1, 2, 3, 4}) REQUIRE(put(holder.cache, chain(number, 2)).ok());
  for (const std::uint64_t number : {1, 2, 3}) REQUIRE(prefix(reader.cache, chain(number, 2)) == 2);
  cluster.streams().trickle(1_KiB);
  Blocks first(2, 64_KiB);
  const auto in_flight = reader.cache.load(chain(1, 2), first);
  cluster.run_until_idle();
  REQUIRE(!in_flight.ready());

  GENERATE(false, true) ? leader.kill() : leader.runtime.shutdown();
  cluster.advance(peer_timeout / 8);
  REQUIRE(!reader.statistics().cluster.has_leader);
  cluster.streams().trickle(SIZE_MAX);
  const Duration before = cluster.elapsed();
  CHECK(in_flight.wait().ok());
  CHECK(first.holds(chain(1, 2)));
  CHECK(serves(reader.cache, chain(2, 2)));
  CHECK(cluster.elapsed() == before);

  // This load lasts through the new leader's arrival.
  cluster.streams().trickle(1_KiB);
  Blocks third(2, 64_KiB);
  const auto lasting = reader.cache.load(chain(3, 2), third);
  cluster.run_until_idle();
  next.make_leader();
  cluster.advance(peer_timeout / 2);
  REQUIRE(reader.statistics().cluster.has_leader);
  cluster.streams().trickle(SIZE_MAX);
  CHECK(lasting.wait().ok());
  CHECK(third.holds(chain(3, 2)));
  CHECK(serves(reader.cache, chain(4, 2)));
}

TEST_CASE("a cut in one direction fails a load in time, and another holder is asked") {
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  cluster.add({.pool_bytes = 0});
  const Node& first = cluster.add();
  const Node& second = cluster.add();
  const Node& reader = cluster.add({.pool_bytes = 0});
  for (const std::uint64_t number : {1, 2}) REQUIRE(put(first.cache, chain(number, 2)).ok());
  const bool has_link = GENERATE(false, true);
  if (has_link) REQUIRE(serves(reader.cache, chain(2, 2)));
  REQUIRE(prefix(reader.cache, chain(1, 2)) == 2);
  REQUIRE(serves(second.cache, chain(1, 2)));
  GENERATE(false, true) ? cluster.cut(first, reader) : cluster.cut(reader, first);

  const Duration before = cluster.elapsed();
  Blocks blocks(2, 4_KiB);
  CHECK(reader.cache.load(chain(1, 2), blocks, {.timeout = 1h}).wait().ok());
  CHECK(blocks.holds(chain(1, 2)));
  CHECK(reader.cache.load(chain(2, 2), blocks, {.timeout = 1h}).wait().code() == Code::unreachable);
  CHECK(cluster.elapsed() - before <= peer_timeout * 3 / 2);
}

TEST_CASE("one link carries load after load") {
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  const Node& holder = cluster.add();
  const Node& reader = cluster.add({.pool_bytes = 0});
  for (std::uint64_t number = 0; number < 20; ++number) {
    REQUIRE(put(holder.cache, chain(number, 2)).ok());
    REQUIRE(serves(reader.cache, chain(number, 2)));
    cluster.run_until_idle();
  }
  CHECK(cluster.streams().opens() == 1);
}

TEST_CASE("links to a node are capped, and the loads beyond the cap take turns") {
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  const Node& holder = cluster.add();
  const Node& reader = cluster.add({.pool_bytes = 0});
  REQUIRE(put(holder.cache, chain(1, 1)).ok());
  cluster.streams().trickle(1_KiB);
  std::deque<Blocks> buffers;
  std::vector<Load> loads;
  while (loads.size() < 6 * core::max_links_per_node)
    loads.push_back(reader.cache.load(chain(1, 1), buffers.emplace_back(1, 4_KiB)));
  cluster.run_until_idle();
  CHECK(reader.open_streams() == core::max_links_per_node);

  cluster.streams().trickle(SIZE_MAX);
  for (const Load& load : loads) CHECK(load.wait().ok());
  CHECK(cluster.streams().opens() == core::max_links_per_node);
}

TEST_CASE("a node that has no link to another opens one, however many loads wait for it") {
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  const Node& holder = cluster.add();
  const Node& reader = cluster.add({.pool_bytes = 0});
  REQUIRE(put(holder.cache, chain(1, 1)).ok());
  cluster.cut(reader, holder, Traffic::streams);
  std::deque<Blocks> buffers;
  std::vector<Load> loads;
  while (loads.size() < core::max_links_per_node)
    loads.push_back(reader.cache.load(chain(1, 1), buffers.emplace_back(1, 4_KiB)));
  cluster.run_until_idle();
  CHECK(cluster.streams().opens() == 1);

  cluster.heal(reader, holder, Traffic::streams);
  for (const Load& load : loads) CHECK(load.wait().ok());
}

TEST_CASE("an open whose answer is lost does not cut two nodes off for good") {
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  const Node& holder = cluster.add();
  const Node& reader = cluster.add({.pool_bytes = 0});
  REQUIRE(put(holder.cache, chain(1, 1)).ok());
  cluster.streams().lose_next_open();
  Blocks blocks(1, 4_KiB);
  CHECK(reader.cache.load(chain(1, 1), blocks, {.timeout = 1h}).wait().ok());
  CHECK(cluster.streams().opens() == 2);
}

TEST_CASE(
    "a reader that stops reading pins only a share of the pool, and only until its deadline") {
  SimCluster cluster(spec_of(256_KiB), Spread::many_hosts);
  Node& holder = cluster.add();
  Node& reader = cluster.add({.pool_bytes = 0});
  const auto keys = chain(1, 48);
  REQUIRE(put(holder.cache, keys).ok());
  Blocks blocks(keys.size(), 256_KiB);
  const auto load = reader.cache.load(keys, blocks, {.timeout = 10s});
  cluster.run_until([&] { return cluster.streams().bytes_in_flight() > 16_KiB; });
  reader.frozen_actor = "link";
  cluster.run_until_idle();
  REQUIRE(!holder.leaks().empty());
  const Duration before = cluster.elapsed();
  CHECK(put(holder.cache, chain(2, 32))->count(Code::ok) == 32);
  CHECK(cluster.elapsed() == before);

  // The holder must end the read by itself.
  cluster.cut(reader, holder, Traffic::streams);
  cluster.advance(10s + 2 * peer_timeout);
  CHECK(holder.leaks().empty());
  CHECK(holder.open_streams() == 0);
  CHECK(holder.statistics().cluster.sent_bytes < blocks.all().size());
  CHECK(load.wait().code() == Code::sdk_timeout);
  blocks.clear();
  reader.frozen_actor.clear();
  cluster.run_until_idle();
  CHECK(all_are(blocks.all(), untouched));
  CHECK(cluster.leaks().empty());
}

TEST_CASE(
    "requests that a node keeps waiting do not take all links from those that it could serve") {
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  Node& keeper = cluster.add({.is_keeper = true});
  const Node& engine = cluster.add({.pool_bytes = 0});
  REQUIRE(put(engine.cache, chain(0, 1)).ok());
  std::deque<Blocks> buffers;
  const Duration before = cluster.elapsed();

  SECTION("saves leave links to loads at once") {
    keeper.frozen_actor = "grantor";
    std::vector<Operation<Report>> saves;
    for (std::uint64_t number = 1; number <= 2 * core::max_links_per_node; ++number) {
      saves.push_back(engine.cache.save(
          chain(number, 1), buffers.emplace_back(chain(number, 1), 4_KiB), {.timeout = 1h}));
    }
    cluster.run_until_idle();
    CHECK(serves(engine.cache, chain(0, 1)));
    CHECK(cluster.elapsed() == before);
  }
  SECTION("loads do so once the node has said that it is busy") {
    keeper.frozen_actor = "lender";
    std::vector<Load> loads;
    while (loads.size() < core::max_links_per_node) {
      loads.push_back(
          engine.cache.load(chain(0, 1), buffers.emplace_back(1, 4_KiB), {.timeout = 1h}));
    }
    cluster.run_until_idle();
    CHECK(put(engine.cache, chain(1, 1), {.timeout = 1h}).ok());
    CHECK(cluster.elapsed() - before < peer_timeout / 2);
  }
  keeper.frozen_actor.clear();
}

TEST_CASE("a peer that asks and asks, and never reads an answer, loses its link") {
  SimCluster cluster(spec_of(4_KiB), Spread::many_hosts);
  cluster.streams().buffer_bytes = 4_KiB;
  const Node& holder = cluster.add();
  const auto stream = cluster.add({.pool_bytes = 0}).open_stream_to(holder);
  pb::Frame frame;
  frame.mutable_read()->set_window_bytes(1);
  const std::string message = frame.SerializeAsString();
  std::string requests;
  while (requests.size() < 256_KiB) {
    append_frame(requests, core::link::FrameHeader::Kind::message,
                 std::as_bytes(std::span(message)));
  }
  Result<std::size_t> sent = std::size_t{0};
  for (core::link::Bytes rest = std::as_bytes(std::span(requests)); sent && !rest.empty();) {
    sent = stream->send({&rest, 1}, false);
    rest = rest.subspan(*sent);
    cluster.run_until_idle();
  }
  CHECK(holder.open_streams() == 0);
}

TEST_CASE("a holder sheds the requests whose time has run out while it was busy") {
  SimCluster cluster(spec_of(64_KiB), Spread::many_hosts);
  cluster.add({.pool_bytes = 0});
  Node& holder = cluster.add();
  const Node& reader = cluster.add({.pool_bytes = 0});
  REQUIRE(put(holder.cache, chain(1, 2)).ok());
  REQUIRE(prefix(reader.cache, chain(1, 2)) == 2);
  holder.frozen_actor = GENERATE("membership", "lender", "storage");
  std::deque<Blocks> buffers;
  std::vector<Load> loads;
  for (const Duration timeout : {50ms, 50ms, 50ms, 1000ms}) {
    loads.push_back(
        reader.cache.load(chain(1, 2), buffers.emplace_back(2, 64_KiB), {.timeout = timeout}));
  }
  cluster.run_until_idle();
  // The holder must know by itself, without the resets of the links that the reader gives up.
  cluster.cut(reader, holder, Traffic::streams);
  cluster.advance(100ms);
  holder.frozen_actor.clear();
  cluster.run_until_idle();
  cluster.heal(reader, holder, Traffic::streams);

  CHECK(loads.back().wait().ok());
  CHECK(holder.statistics().cluster.sent_bytes == 2 * 64_KiB);
  CHECK(cluster.leaks().empty());
}

TEST_CASE("a bit that flips anywhere in a load or a save costs at most its blocks") {
  constexpr std::uint64_t size_bytes = 40;
  SimCluster cluster(spec_of(size_bytes), Spread::many_hosts);
  Node& keeper = cluster.add();
  const Node& engine = cluster.add({.pool_bytes = 0});
  std::size_t failures = 0;
  for (std::uint64_t at = 0; at < 700; at += 3) {
    CAPTURE(at);
    const auto keys = chain(at, 2);
    cluster.streams().flip_bit_after(at);
    const bool is_saved = put(engine.cache, keys).ok();
    for (const Node* node : {&engine, &std::as_const(keeper)}) {
      Blocks blocks(keys.size(), size_bytes);
      const auto loaded = node->cache.load(keys, blocks).wait();
      failures += loaded.ok() ? 0 : 1;
      for (std::size_t block = 0; block < keys.size(); ++block) {
        REQUIRE((loaded->codes[block] != Code::ok || blocks.holds(block, keys[block])));
      }
    }
    cluster.streams().cancel_flips();
    cluster.advance(2 * peer_timeout);
    if (is_saved) REQUIRE(serves(engine.cache, keys));
  }
  CHECK(failures != 0);
  CHECK(cluster.leaks().empty());
}

}  // namespace
}  // namespace kvactor::test
