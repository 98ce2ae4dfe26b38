#include <algorithm>
#include <array>

#include "tests/backends/election/candidate.hpp"
#include "tests/support/eventually.hpp"
#include "tests/support/process.hpp"

namespace kvactor::test {
namespace {

/// Tries again, since a busy disk can make etcd late. A late write may have been applied, so each
/// try reads first.
bool overwrites(core::cluster::Records& records, const std::string& bytes) {
  return eventually([&] { return records.read("name").ok() && records.write("name", bytes).ok(); });
}

}  // namespace

TEST_CASE("of candidates that stand at once, one leads and the others know it") {
  const Etcd etcd;
  std::array<std::string, 6> seen;
  std::vector<Candidate> nodes(seen.size());
  for (std::size_t i = 0; i < seen.size(); ++i) {
    nodes[i] = candidate(standing_as("node:" + std::to_string(i), {etcd.address()}));
  }
  {
    std::vector<std::jthread> threads(seen.size());
    for (std::size_t i = 0; i < seen.size(); ++i) {
      threads[i] = std::jthread([&, i] { seen[i] = leader_for(nodes[i]); });
    }
  }
  REQUIRE(std::ranges::count(seen, "me") == 1);
  const auto winner = std::ranges::find(seen, "me") - seen.begin();
  CHECK(std::ranges::count(seen, "node:" + std::to_string(winner)) == 5);
  for (std::size_t i = 0; i < seen.size(); ++i) CHECK(leader_for(nodes[i]) == seen[i]);
}

TEST_CASE("a candidate that is overtaken while it stands follows the winner") {
  const Etcd etcd;
  const auto quick = candidate(standing_as("quick:1", {etcd.address()}));
  auto settings = standing_as("", {etcd.address()});
  settings.candidacy = [&]() -> Result<std::string> { return "slow-after-" + leader_for(quick); };
  CHECK(leader_for(candidate(settings)) == "quick:1");
  CHECK(leader_for(quick) == "me");
}

TEST_CASE("a record that one node writes to etcd is read by the others of its cluster") {
  const Etcd etcd;
  auto settings = standing_as("", {etcd.address()});
  REQUIRE(leader_for(candidate(standing_as("a:1", {etcd.address()}))) == "me");
  const std::string bytes("\0\xff\"", 3);
  REQUIRE(overwrites(**backends::make_etcd_records(settings), bytes));
  CHECK(*(*backends::make_etcd_records(settings))->read("name") == bytes);
  settings.cluster = "other";
  const Result<std::string> none = (*backends::make_etcd_records(settings))->read("name");
  CHECK((none.ok() && none->empty()));
}

TEST_CASE("a record in etcd that has changed since it was read is not overwritten") {
  const Etcd etcd;
  const auto settings = standing_as("", {etcd.address()});
  REQUIRE(leader_for(candidate(standing_as("a:1", {etcd.address()}))) == "me");
  const auto deposed = *backends::make_etcd_records(settings);
  const auto successor = *backends::make_etcd_records(settings);
  for (const std::string newer : {"first", "second"}) {
    REQUIRE(deposed->read("name").ok());
    REQUIRE(overwrites(*successor, newer));
    CHECK_THAT(deposed->write("name", "older").message(), says("another node has changed"));
    CHECK(*deposed->read("name") == newer);
  }
}

TEST_CASE("each cluster has its own leader") {
  const Etcd etcd;
  const auto first = candidate(standing_as("a:1", {etcd.address()}));
  auto other = standing_as("b:1", {etcd.address()});
  other.cluster = "other";
  CHECK(leader_for(first) == "me");
  CHECK(leader_for(candidate(other)) == "me");
}

TEST_CASE("a leader that stops hands over without waiting for its lease") {
  const Etcd etcd;
  auto first = candidate(standing_as("a:1", {etcd.address()}));
  const auto second = candidate(standing_as("b:1", {etcd.address()}));
  REQUIRE(leader_for(first) == "me");
  REQUIRE(leader_for(second) == "a:1");
  if (GENERATE(false, true)) first->interrupt();
  first.reset();
  CHECK(poll_until(second, [](const auto& answer) { return answer->is_mine; })->is_mine);
}

TEST_CASE("a silent leader loses the lead, even to a node with its address") {
  const Etcd etcd;
  auto brief = standing_as("a:1", {etcd.address()});
  brief.lease = 1s;
  auto silent = candidate(brief);
  const auto restarted = candidate(standing_as("a:1", {etcd.address()}));
  const Leadership former = *poll_until(silent, [](const auto& answer) { return answer.ok(); });
  REQUIRE(former.is_mine);
  REQUIRE(poll_until(restarted, [](const auto& answer) { return answer->is_mine; })->is_held());
  CHECK_FALSE(former.is_held());
  CHECK(leader_for(silent) == "a:1");
  silent.reset();
  CHECK(leader_for(candidate(standing_as("c:1", {etcd.address()}))) == "a:1");
}

TEST_CASE("a lead that was given up is not held for the rest of its lease") {
  const Etcd etcd;
  auto leader = candidate(standing_as("a:1", {etcd.address()}));
  const Leadership former = *poll_until(leader, [](const auto& answer) { return answer.ok(); });
  REQUIRE(former.is_mine);
  if (GENERATE(false, true)) {
    CHECK(leader->abstain().code() == Code::not_leader);
  } else {
    leader.reset();
  }
  CHECK_FALSE(former.is_held());
}

TEST_CASE("a leader that polls outlasts its lease") {
  const Etcd etcd;
  int times_stood = 0;
  auto settings = standing_as("", {etcd.address()});
  settings.lease = 3s;
  settings.candidacy = [&]() -> Result<std::string> { return std::to_string(++times_stood); };
  const auto leader = candidate(settings);
  REQUIRE(leader_for(leader) == "me");
  times_stood = 0;

  // The clock is etcd's own: a longer lease, in another cluster, that nobody renews.
  auto timing = standing_as("timer:1", {etcd.address()});
  timing.cluster = "timer";
  timing.lease = 4s;
  const auto timer = candidate(timing);
  REQUIRE(leader_for(timer) == "me");
  const auto expiry = poll_until(candidate(timing), [&](const auto& answer) {
    (void)leader->poll();
    return answer->is_mine;
  });
  REQUIRE(expiry->is_mine);
  CHECK(leader_for(leader) == "me");
  CHECK(times_stood == 0);
}

TEST_CASE("a node that cannot lead says so while nobody does") {
  const Etcd etcd;
  auto settings = standing_as("", {etcd.address()});
  settings.candidacy = [] { return Status(Code::invalid_config, "it has no cluster.listen"); };
  const auto follower = candidate(settings);
  const auto answer = poll_until(follower, [](const Status& status) {
    return status.message().find("no leader") != std::string::npos;
  });
  CHECK(answer.code() == Code::unreachable);
  CHECK_THAT(answer.message(), says("/kvactor/test/leader") && says("it has no cluster.listen"));

  const auto leader = candidate(standing_as("a:1", {etcd.address()}));
  REQUIRE(leader_for(leader) == "me");
  CHECK(leader_for(follower) == "a:1");
}

TEST_CASE("the leader is the same after etcd was frozen or restarted") {
  Etcd etcd;
  const auto leader = candidate(standing_as("a:1", {etcd.address()}));
  REQUIRE(leader_for(leader) == "me");

  etcd.freeze();
  const auto frozen = leader->poll();
  CHECK(frozen.code() == Code::unreachable);
  CHECK_THAT(frozen.message(), says(etcd.address() + " (no answer in time)"));
  etcd.thaw();
  CHECK(leader_for(leader) == "me");

  etcd.kill();
  CHECK_THAT(leader->poll().message(), says("Connection refused"));
  etcd.start();
  CHECK(leader_for(candidate(standing_as("b:1", {etcd.address()}))) == "a:1");
  CHECK(leader_for(leader) == "me");
  // Its destructor has to return all the same.
  etcd.freeze();
}

TEST_CASE("a dead endpoint is passed over, and all are named if none works") {
  Etcd etcd;
  const LoopbackPort dead;
  const auto node = candidate(standing_as("a:1", {dead.address(), etcd.address()}));
  CHECK(leader_for(node) == "me");
  etcd.kill();
  const auto answer = node->poll();
  CHECK(answer.code() == Code::unreachable);
  CHECK_THAT(answer.message(), says("etcd at " + etcd.address()) && says(dead.address()));
}

TEST_CASE("a forked child keeps no connection to etcd") {
  const Etcd etcd;
  const auto before = descriptors_of("socket:");
  const auto node = candidate(standing_as("a:1", {etcd.address()}));
  const auto unconnected = descriptors_of("socket:");
  REQUIRE(leader_for(node) == "me");
  CHECK(descriptors_of("socket:") == unconnected + 1);
  CHECK(in_child([&] { return descriptors_of("socket:") == before ? 0 : 1; }) == 0);
}

}  // namespace kvactor::test
