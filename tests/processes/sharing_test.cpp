// One cache in several real processes, which come and go.

#include "tests/processes/node.hpp"
#include "tests/processes/site.hpp"

namespace kvactor::test {
namespace {

using namespace std::chrono_literals;
using enum Code;

TEST_CASE("neighbours share, and the lead passes on when the leader is killed or stops") {
  const bool is_killed = GENERATE(true, false);
  CAPTURE(is_killed);
  const Site site;
  Node first(site.neighbour());
  const Chain lost = fresh_chain();
  REQUIRE(first.save(lost) == ok);
  Node second(site.neighbour());
  Node third(site.neighbour());
  REQUIRE(first.leads());

  const Chain kept = fresh_chain();
  CHECK(second.match(lost) == ok);
  CHECK(second.load(lost) == ok);
  CHECK(second.save(lost) == already_stored);
  CHECK(second.save(kept) == ok);
  CHECK(third.load(kept) == ok);
  CHECK(third.statistics().hits.peer == chain_blocks);
  CHECK(third.statistics().cluster.mapped_bytes == chain_bytes);
  CHECK(third.statistics().cluster.received_bytes == 0);

  is_killed ? first.kill() : first.stop();
  CHECK(second.load(kept) == ok);
  REQUIRE(eventually([&] { return second.leads() != third.leads(); }));
  REQUIRE(third.comes_to_see(2));
  CHECK(eventually([&] { return third.load(kept) == ok; }));
  CHECK(third.match(lost) == miss);

  first.start();
  CHECK_FALSE(first.leads());
  CHECK(first.load(kept) == ok);
  CHECK(shares(first, second));
}

TEST_CASE("readers get no wrong byte while the owner churns a small pool, or is killed") {
  const Site site(short_silence);
  Node leader(without_pool(site.leader()));
  Node owner(with_room_for(16, site.member(0)));
  const Config near = without_pool(site.member(0));
  std::array readers{Node(near), Node(near), Node(near), Node(without_pool(site.member(1)))};
  for (Node& reader : readers) reader.start_traffic({.loads = true});
  const auto await_hits = [&] {
    for (Node& reader : readers) {
      const std::uint64_t goal = reader.tally().right_blocks + 32;
      REQUIRE(eventually([&] { return reader.tally().right_blocks >= goal; }));
    }
  };

  for (int life = 0; life < 3; ++life) {
    owner.start_traffic({.saves = true});
    await_hits();
    REQUIRE(owner.comes_to_see(6));
    // Once they are dropped, what they were copying is free to be overwritten.
    for (const Node& reader : readers) reader.freeze();
    REQUIRE(owner.comes_to_see(2));
    REQUIRE(owner.goes_on(50));
    for (const Node& reader : readers) reader.thaw();
    await_hits();

    owner.kill();
    for (Node& reader : readers) REQUIRE(reader.goes_on());
    owner.start();
  }
  CHECK(readers.front().statistics().cluster.mapped_bytes != 0);
  CHECK(readers.back().statistics().cluster.received_bytes != 0);
  CHECK(readers.back().statistics().cluster.checksum_failures == 0);
}

TEST_CASE("a writer that is frozen until its session expires cannot finish it") {
  const Site site;
  Node other(site.neighbour());
  Node writer(site.neighbour());
  Chain stale;
  Duration expiry = 250ms;
  REQUIRE(eventually([&] {
    stale = fresh_chain();
    return writer.begin_write(stale, expiry *= 2) == ok && writer.write(stale) == ok;
  }));
  writer.freeze();

  const Chain rewritten{stale.number, 1};
  REQUIRE(eventually([&] { return other.save(rewritten).all({ok, already_stored}); }));
  writer.thaw();
  CHECK(writer.finish_write().code == session_ended);
  CHECK(writer.load(rewritten) == ok);
  CHECK(other.load(rewritten) == ok);
  CHECK(shares(writer, other));
}

TEST_CASE("a writer that is killed holds no key, however long its session") {
  const Site site;
  Node other(site.neighbour());
  Node writer(site.neighbour());
  const Chain stale = fresh_chain();
  const Chain rewritten{stale.number, 1};
  REQUIRE(writer.begin_write(stale, 1h) == ok);
  REQUIRE(writer.write(stale) == ok);
  CHECK(other.save(rewritten) == being_written);

  REQUIRE(other.comes_to_see(2));
  writer.kill();
  REQUIRE(other.comes_to_see(1));
  CHECK(other.match(stale) == miss);
  CHECK(other.save(rewritten) == ok);
  CHECK(other.load(rewritten) == ok);
}

TEST_CASE("workers on other hosts write and load their parts of a scheduler's session") {
  const bool have_pools = GENERATE(true, false);
  CAPTURE(have_pools);
  const Site site;
  const auto worker_on = [&](int host) {
    return have_pools ? site.member(host) : without_pool(site.member(host));
  };
  Node scheduler(without_pool(site.leader()));
  Node store(site.with_disk(site.member(1)));
  const Chain on_disk = fresh_chain();
  REQUIRE(store.save(on_disk) == ok);
  REQUIRE(store.flush() == ok);
  store.stop();
  store.start();
  Node first(worker_on(2));
  Node second(worker_on(3));

  const Chain chain = fresh_chain();
  REQUIRE(scheduler.begin_write(chain, 1h) == ok);
  REQUIRE(first.join_write(scheduler.token(), chain) == ok);
  REQUIRE(second.join_write(scheduler.token(), chain) == ok);
  CHECK(first.write(chain, Parts::tp0) == ok);
  CHECK(second.write(chain, Parts::tp1) == ok);
  CHECK(scheduler.match(chain) == miss);
  CHECK(scheduler.finish_write() == ok);
  CHECK(scheduler.match(chain) == ok);
  CHECK(store.statistics().cluster.received_bytes == (have_pools ? 0 : chain_bytes));

  CHECK(first.load(chain, Parts::tp0) == ok);
  CHECK(second.load(chain, Parts::tp1) == ok);
  CHECK(first.statistics().cluster.received_bytes == (have_pools ? 0 : chain_bytes / 2));
  CHECK(scheduler.load(chain) == ok);
  CHECK(scheduler.statistics().cluster.received_bytes == chain_bytes);

  CHECK(scheduler.match(on_disk) == ok);
  CHECK(first.load(on_disk, Parts::tp0) == ok);
  CHECK(second.load(on_disk, Parts::tp1) == ok);
  CHECK(store.statistics().disk.read_bytes >= chain_bytes);
}

TEST_CASE("what is removed or reset while a node is down does not come back from its disk") {
  const bool is_reset = GENERATE(false, true);
  CAPTURE(is_reset);
  const Site site;
  Node leader(site.leader());
  Node holder(site.with_disk(site.member(1)));
  const Chain removed = fresh_chain();
  const Chain other = fresh_chain();
  REQUIRE(holder.save(removed) == ok);
  REQUIRE(holder.save(other) == ok);
  REQUIRE(holder.flush() == ok);

  REQUIRE(leader.comes_to_see(2));
  holder.kill();
  REQUIRE(leader.comes_to_see(1));
  CHECK((is_reset ? leader.reset() : leader.remove(removed)).code == incomplete);

  holder.start();
  for (Node* node : {&leader, &holder}) {
    CHECK(node->match(removed) == miss);
    CHECK(node->load(removed) == miss);
    CHECK(node->load(other) == (is_reset ? miss : ok));
  }
  const Chain rewritten{removed.number, 1};
  CHECK(holder.save(rewritten) == ok);
  CHECK(leader.load(rewritten) == ok);
}

TEST_CASE("a node that was frozen catches up with a removal or a reset before it is used") {
  const bool is_reset = GENERATE(false, true);
  CAPTURE(is_reset);
  const Site site(short_silence);
  Node leader(site.leader());
  Node holder(site.with_disk(site.member(1)));
  const Chain removed = fresh_chain();
  REQUIRE(holder.save(removed) == ok);
  REQUIRE(holder.flush() == ok);

  REQUIRE(leader.comes_to_see(2));
  holder.freeze();
  REQUIRE(leader.comes_to_see(1));
  CHECK((is_reset ? leader.reset() : leader.remove(removed)).code == incomplete);

  holder.thaw();
  REQUIRE(eventually([&] {
    REQUIRE(leader.match(removed) == miss);
    const Chain chain = fresh_chain();
    return holder.save(chain) == ok && leader.match(chain) == ok;
  }));
  CHECK(leader.load(removed) == miss);
  CHECK(holder.load(removed) == miss);
  CHECK(eventually([&] { return leader.remove(removed).code == ok; }));
}

TEST_CASE("a forked child has no part in the cluster, and does not keep its parent's lead") {
  const Site site;
  Node parent(site.neighbour());
  Node other(site.neighbour());
  REQUIRE(shares(other, parent));
  CHECK(parent.fork_child() == shut_down);
  CHECK(shares(parent, other));
  CHECK(shares(other, parent));

  parent.kill();
  CHECK(eventually([&] { return other.leads(); }));
}

TEST_CASE("a forked child does not keep its parent's port, or disturb its transfers") {
  const Site site;
  Node parent(site.leader());
  Node other(site.member(1));
  REQUIRE(shares(other, parent));
  CHECK(parent.fork_child() == shut_down);
  CHECK(shares(parent, other));
  CHECK(shares(other, parent));

  parent.kill();
  Node successor(site.leader());
  CHECK(comes_to_share(other, successor));
}

TEST_CASE("a host can call exit without a shutdown, while others read from it") {
  const bool is_static = GENERATE(false, true);
  const bool is_leader = GENERATE(false, true);
  CAPTURE(is_static, is_leader);
  const Site site;
  Node leader(with_room_for(8, site.leader()));
  Node member(with_room_for(8, site.member(1)));
  Node& leaving = is_leader ? leader : member;
  Node& staying = is_leader ? member : leader;
  for (Node* node : {&leader, &member}) node->start_traffic({.saves = true, .loads = true});
  REQUIRE(eventually(
      [&] { return leader.statistics().hits.peer != 0 && member.statistics().hits.peer != 0; }));

  leaving.exit_abruptly(is_static);
  leaving.start();
  CHECK(staying.goes_on());
  CHECK(comes_to_share(leaving, staying));
}

}  // namespace
}  // namespace kvactor::test
