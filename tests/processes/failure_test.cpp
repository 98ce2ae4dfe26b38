// Real nodes, and a real etcd, that are killed, frozen and cut off.

#include <list>

#include <poll.h>

#include "tests/processes/lan.hpp"
#include "tests/processes/node.hpp"
#include "tests/processes/site.hpp"

namespace kvactor::test {
namespace {

using enum Code;

bool is_out_of_reach(const Answer& loaded) {
  UNSCOPED_INFO(loaded);
  return loaded.all({unreachable, miss, sdk_timeout});
}

/// A connection to the test's own leader, which sends some bytes and then nothing.
class Stranger {
 public:
  Stranger(const LoopbackPort& port, std::string_view bytes) {
    sockaddr_in address{};
    socklen_t size = sizeof address;
    auto* const any = reinterpret_cast<sockaddr*>(&address);
    REQUIRE(getsockname(port.descriptor(), any, &size) == 0);
    REQUIRE(connect(descriptor_, any, size) == 0);
    (void)send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  }
  Stranger(const Stranger&) = delete;
  Stranger& operator=(const Stranger&) = delete;
  ~Stranger() { close(descriptor_); }

  [[nodiscard]] bool is_turned_away() const {
    pollfd hung_up{descriptor_, POLLRDHUP, 0};
    return poll(&hung_up, 1, 0) == 1;
  }

 private:
  int descriptor_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
};

TEST_CASE("under load, hits go on while a node is killed, another is frozen, and etcd is frozen") {
  const Etcd etcd;
  const Site site(short_silence);
  Node leader(with_room_for(32, site.candidate(0, etcd)));
  Node frozen(with_room_for(32, site.candidate(1, etcd)));
  Node killed(with_room_for(32, site.candidate(2, etcd)));
  const Traffic traffic{.saves = true, .loads = true, .chains = 16};
  for (Node* node : {&leader, &frozen, &killed}) node->start_traffic(traffic);
  for (Node* node : {&leader, &frozen, &killed}) {
    REQUIRE(eventually([&] { return node->statistics().hits.peer != 0; }));
  }

  REQUIRE(leader.comes_to_see(3));
  killed.kill();
  REQUIRE(leader.comes_to_see(2));
  CHECK(leader.goes_on());
  CHECK(frozen.goes_on());
  CHECK(comes_to_share(frozen, leader));
  killed.start();
  killed.start_traffic(traffic);
  // Until its pool is full, it may adopt the blocks that only the frozen node is meant to have.
  REQUIRE(killed.goes_on(50));

  const auto freeze_and_thaw = [&] {
    const Chain held = fresh_chain();
    REQUIRE(frozen.save(held) == ok);
    REQUIRE(leader.comes_to_see(3));
    frozen.freeze();
    CHECK(is_out_of_reach(killed.load(held)));
    REQUIRE(leader.comes_to_see(2));
    CHECK(killed.load(held) == miss);
    CHECK(leader.goes_on());
    CHECK(killed.goes_on());
    CHECK(comes_to_share(leader, killed));

    frozen.thaw();
    CHECK(comes_to_share(frozen, killed));
    CHECK(comes_to_share(leader, frozen));
  };
  freeze_and_thaw();

  // To drop a node takes as long as a lease lasts.
  etcd.freeze();
  freeze_and_thaw();
  etcd.thaw();
  CHECK(comes_to_share(killed, frozen));
  for (Node* node : {&leader, &frozen, &killed}) {
    CHECK(node->comes_to_see(3));
    CHECK(node->goes_on());
  }
}

TEST_CASE("with etcd, another node takes over from a leader that is killed or frozen") {
  const bool is_killed = GENERATE(true, false);
  CAPTURE(is_killed);
  const Etcd etcd;
  const Site site(short_silence);
  Node first(site.candidate(0, etcd));
  Node second(site.candidate(1, etcd));
  Node third(site.candidate(2, etcd));
  REQUIRE(first.leads());
  const Chain kept = fresh_chain();
  const Chain removed = fresh_chain();
  REQUIRE(second.save(kept) == ok);
  REQUIRE(second.save(removed) == ok);
  REQUIRE(eventually([&] { return third.remove(removed).code == ok; }));

  is_killed ? first.kill() : first.freeze();
  CHECK(second.load(kept) == ok);
  REQUIRE(eventually([&] { return second.leads() != third.leads(); }));
  CHECK(eventually([&] { return third.load(kept) == ok; }));
  CHECK(third.match(removed) == miss);
  CHECK(comes_to_share(third, second));

  is_killed ? first.start() : first.thaw();
  CHECK(eventually([&] { return !first.leads() && first.load(kept) == ok; }));
  CHECK(comes_to_share(first, third));
}

TEST_CASE("on one host, a frozen leader is replaced, new nodes start, and a removal holds") {
  const bool has_follower = GENERATE(false, true);
  CAPTURE(has_follower);
  const Site site(short_silence);
  Node first(site.neighbour());
  std::optional<Node> follower;
  if (has_follower) follower.emplace(site.neighbour());
  const Chain removed = fresh_chain();
  REQUIRE(first.save(removed) == ok);

  first.freeze();
  if (follower) REQUIRE(eventually([&] { return follower->leads(); }));
  Node second(site.neighbour());
  Node third(site.neighbour());
  CHECK(comes_to_share(second, third));
  CHECK(third.remove(removed).code == incomplete);

  first.thaw();
  CHECK(comes_to_share(third, first));
  for (Node* node : {&first, &second, &third}) CHECK(node->load(removed) == miss);
  CHECK(eventually([&] { return first.remove(removed).code == ok; }));
}

TEST_CASE("a leader and a holder restart many times: hits resume, and nothing piles up") {
  const int readers_host = GENERATE(0, 1);
  CAPTURE(readers_host);
  const Site site;
  Node leader(site.leader());
  Node holder(site.member(0));
  Node reader(site.member(readers_host));
  const auto restart = [&](Node& node, int times) {
    for (int life = 0; life < times; ++life) {
      node.kill();
      node.start();
      REQUIRE(comes_to_share(node, reader));
      REQUIRE(comes_to_share(reader, node));
    }
  };
  // A leak of one for each restart is well above the allowance.
  const auto returns_to = [](Node& node, const Footprint& before) {
    constexpr std::size_t allowance = 3;
    Footprint now;
    (void)eventually([&] {
      now = node.footprint();
      return now.descriptors <= before.descriptors + allowance &&
             now.mappings <= before.mappings + allowance;
    });
    CHECK(now.descriptors <= before.descriptors + allowance);
    CHECK(now.mappings <= before.mappings + allowance);
  };
  restart(holder, 1);
  restart(leader, 1);
  restart(holder, 1);
  {
    // A node starts the threads of its streams with its first link, which must not come later.
    Node far(site.member(2));
    REQUIRE(comes_to_share(leader, far));
    REQUIRE(comes_to_share(reader, far));
  }
  const Footprint of_leader = leader.footprint();
  const Footprint of_reader = reader.footprint();

  restart(holder, 10);
  returns_to(leader, of_leader);
  restart(leader, 10);
  returns_to(reader, of_reader);
}

TEST_CASE("without a leader a node serves its own blocks, and the next leader learns of them") {
  // For that long, a load of another node's blocks waits for the next leader.
  const Site site(short_silence);
  Node leader(site.leader());
  Node member(site.member(1));
  const Chain lost = fresh_chain();
  const Chain before = fresh_chain();
  const Chain meanwhile = fresh_chain();
  REQUIRE(leader.save(lost) == ok);
  REQUIRE(member.save(before) == ok);

  leader.kill();
  REQUIRE(eventually([&] { return !member.has_leader(); }));
  CHECK(is_out_of_reach(member.load(lost)));
  CHECK(member.load(before) == ok);
  CHECK(member.save(meanwhile) == ok);
  CHECK(member.load(meanwhile) == ok);

  leader.start();
  CHECK(eventually([&] { return leader.load(before) == ok && leader.load(meanwhile) == ok; }));
}

TEST_CASE("members work and join while strangers stall or send garbage at the leader's port") {
  const Site site;
  Node leader(site.leader());
  Node member(site.member(1));
  REQUIRE(shares(leader, member));
  REQUIRE(shares(member, leader));
  const std::size_t descriptors = leader.footprint().descriptors;

  std::list<Stranger> stalled;
  const std::string unfinished_tls_record("\x16\x03\x01\x3f\xff\x01", 6);
  for (int i = 0; i < 200; ++i) {
    stalled.emplace_back(site.port(), "");
    stalled.emplace_back(site.port(), unfinished_tls_record);
  }
  for (const std::string& garbage : {std::string("GET / HTTP/1.1\r\n\r\n"),
                                     std::string(64_KiB, '\xff'), std::string(99, '\0')}) {
    const Stranger stranger(site.port(), garbage);
    CHECK(eventually([&] { return stranger.is_turned_away(); }));
  }
  CHECK(leader.footprint().descriptors < descriptors + stalled.size() / 2);
  CHECK(shares(leader, member));
  CHECK(shares(member, leader));

  const Site elsewhere;
  Config outsider = site.member(2);
  outsider.cluster.credential = elsewhere.leader().cluster.credential;
  CHECK_THROWS_WITH(Node(outsider), says("bad_credential"));
  {
    Node latecomer(site.member(1));
    CHECK(shares(latecomer, member));
  }

  stalled.clear();
  CHECK(eventually([&] { return leader.footprint().descriptors <= descriptors; }));
}

TEST_CASE("three hosts share, work apart during a partition, and agree after it") {
  if (!Lan::is_allowed()) {
    WARN("skipped: this process may not make network namespaces");
    return;
  }
  const Lan lan;
  const Site site(short_silence);
  Node leader(Lan::place(0, site.member(0)), lan.entrance(0));
  Node near(Lan::place(1, site.member(1)), lan.entrance(1));
  Node far(Lan::place(2, site.member(2)), lan.entrance(2));
  const Chain copied = fresh_chain();
  const Chain stranded = fresh_chain();
  const Chain removed = fresh_chain();
  for (const Chain chain : {copied, stranded, removed}) REQUIRE(far.save(chain) == ok);
  REQUIRE(eventually([&] { return near.load(copied) == ok; }));
  CHECK(near.statistics().cluster.received_bytes >= chain_bytes);
  CHECK(near.statistics().cluster.mapped_bytes == 0);
  CHECK(far.statistics().cluster.sent_bytes >= chain_bytes);
  REQUIRE(comes_to_share(leader, far));

  REQUIRE(leader.comes_to_see(3));
  lan.cut_off(2);
  CHECK(is_out_of_reach(near.load(stranded)));
  REQUIRE(leader.comes_to_see(2));
  REQUIRE(eventually([&] { return !far.has_leader(); }));
  CHECK(near.match(stranded) == miss);
  CHECK(eventually([&] { return leader.load(copied) == ok; }));
  CHECK(near.remove(removed).code == incomplete);
  const Chain saved_near = fresh_chain();
  const Chain saved_far = fresh_chain();
  CHECK(near.save(saved_near) == ok);
  CHECK(far.save(saved_far) == ok);
  CHECK(far.load(stranded) == ok);
  CHECK(is_out_of_reach(far.load(saved_near)));

  lan.connect(2);
  CHECK(eventually([&] { return near.load(stranded) == ok && near.load(saved_far) == ok; }));
  CHECK(eventually([&] { return far.load(saved_near) == ok; }));
  for (Node* node : {&leader, &near, &far}) {
    CHECK(node->load(removed) == miss);
    CHECK(node->statistics().cluster.checksum_failures == 0);
  }
  CHECK(eventually([&] { return near.remove(removed).code == ok; }));
}

}  // namespace
}  // namespace kvactor::test
