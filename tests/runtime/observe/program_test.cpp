// What the program shows of a host and of a running cluster, with real processes.

#include "tests/cli/program.hpp"

#include <csignal>
#include <map>

#include <fmt/format.h>

#include "kvactor/kvactor.hpp"
#include "tests/runtime/observe/checks.hpp"
#include "tests/support/blocks.hpp"
#include "tests/tair/http_client.hpp"
#include "tests/tair/rig.hpp"

namespace kvactor::test {
namespace {

using Json = nlohmann::json;

/// `kvactor serve --http`, ready.
struct Served {
  Served(const Program& program, Strings arguments)
      : running(program.start(with_serve(std::move(arguments)))),
        http(Json::parse(running.first_line()).at("http")) {}

  static Strings with_serve(Strings arguments) {
    arguments.insert(arguments.begin(), {"serve", "--json", "--http", "127.0.0.1:0"});
    return arguments;
  }

  [[nodiscard]] Reply get(const std::string& path) const {
    return round_trip(http, "GET " + path + " HTTP/1.1\r\nHost: localhost\r\n\r\n");
  }

  Running running;
  std::string http;
};

/// A leader without a pool, a keeper with a disk, and this process, which has no pool either.
struct ThreeProcesses : Host {
  ThreeProcesses() {
    program.add_variable("KVACTOR_CLUSTER_NAME=observed");
    program.add_variable("KVACTOR_CLUSTER_FOLDER=" + folder);
    leader.emplace(program, Strings{"--memory", "0", "--trace", "leader.json"});
    start_keeper();
    runtime = *Runtime::start({.memory = {.size = 0},
                               .timeouts = {.join = std::chrono::minutes(1)},
                               .cluster = {.name = "observed", .folder = folder}});
    CacheSpec spec = spec_of(4096);
    spec.model = hostile;
    cache = *runtime.open(spec);
    REQUIRE((put(cache, chain(1, 3)).ok() && put(cache, chain(2, 2)).ok()));
  }

  void start_keeper() {
    keeper.emplace(program, Strings{"--memory", "16MiB", "--disk", "disk", "--disk-size", "64MiB",
                                    "--trace", "keeper.json"});
  }

  const std::string folder = program.folder() / "meet";
  std::optional<Served> leader;
  std::optional<Served> keeper;
  Runtime runtime;
  Cache cache;
};

std::map<std::string, std::string> verdicts_of(const Outcome& doctor) {
  std::map<std::string, std::string> verdicts;
  const Json report = Json::parse(doctor.out);
  for (const Json& check : report.at("checks")) {
    verdicts[check.at("name")] = check.at("verdict");
    if (check.at("verdict") == "failed") CHECK_FALSE(check.at("remedy").get<std::string>().empty());
  }
  return verdicts;
}

TEST_CASE_METHOD(
    ThreeProcesses,
    "one external id is on every span of a remote disk load, and on none of a concurrent one") {
  REQUIRE(keeper->running.stop(SIGTERM).status == 0);
  start_keeper();
  REQUIRE(eventually([&] { return prefix(cache, chain(1, 3)) + prefix(cache, chain(2, 2)) == 5; }));

  REQUIRE(runtime.start_tracing().ok());
  Blocks first(3, 4096);
  Blocks second(2, 4096);
  const auto other = cache.load(chain(2, 2), second);
  const auto labelled = [&] {
    const Correlation::Scope scope(runtime.correlation(), 4711);
    return cache.load(chain(1, 3), first, {.trace_id = hostile});
  }();
  REQUIRE((labelled.wait().ok() && other.wait().ok()));
  std::map<std::string, std::string> traces{
      {"reader", *to_chrome_trace(runtime.stop_tracing()->spans)}};
  REQUIRE(keeper->running.stop(SIGTERM).status == 0);
  REQUIRE(leader->running.stop(SIGTERM).status == 0);
  for (const std::string node : {"leader", "keeper"}) {
    traces[node] = contents_of(program.folder() / (node + ".json"));
  }

  std::map<bool, std::set<std::string>> stages;
  for (const auto& [node, trace] : traces) {
    for (const Json& slice : slices_of(trace)) {
      const Json& labels = slice.at("args");
      const bool is_labelled =
          labels.at("operation_id") == std::to_string(labelled.wait().labels().operation_id);
      CHECK(labels.at("external_id") == (is_labelled ? "4711" : "0"));
      CHECK(labels.at("trace_id") == (is_labelled ? hostile_shown : ""));
      if (is_labelled ||
          labels.at("operation_id") == std::to_string(other.wait().labels().operation_id)) {
        stages[is_labelled].insert(node + " " + slice.at("cat").get<std::string>());
      }
    }
  }
  const std::set<std::string> all{"reader operation", "reader admission", "reader lookup",
                                  "reader network",   "reader copy",      "leader network",
                                  "keeper network",   "keeper lookup",    "keeper disk"};
  // The leader is asked for the holder only until the reader has mapped the keeper's index.
  for (auto& [is_labelled, seen] : stages) seen.erase("leader lookup");
  CHECK(stages[true] == all);
  CHECK(stages[false] == all);
}

TEST_CASE_METHOD(ThreeProcesses, "the leader's /metrics has every node's") {
  REQUIRE(serves(cache, chain(1, 3)));
  const std::string all = leader->get("/metrics").body;
  CHECK(passes_promtool(all));
  CHECK_FALSE(has_controls(all));
  CHECK(sum_of(all, "node_info") == 3);
  CHECK(sum_of(all, "hit_blocks_total", {"peer"}) == 3);
  CHECK(sum_of(all, "pool_parts") == 5);
  CHECK(sum_of(keeper->get("/metrics").body, "node_info") == 1);

  CHECK(keeper->get("/readyz").status == 200);
}

TEST_CASE_METHOD(ThreeProcesses, "a keeper that restarts takes the lead back from an engine") {
  REQUIRE(keeper->running.stop(SIGTERM).status == 0);
  leader->running.stop(GENERATE(SIGTERM, SIGKILL));
  REQUIRE(eventually([&] { return runtime.statistics().cluster.is_leader; }));

  start_keeper();
  CHECK(eventually([&] { return sum_of(keeper->get("/metrics").body, "node_info") == 2; }));
  CHECK_FALSE(runtime.statistics().cluster.is_leader);
  CHECK(eventually([&] { return serves(cache, chain(1, 3)); }));
}

TEST_CASE_METHOD(ThreeProcesses,
                 "status shows the nodes, the leader, the caches and the hits by tier") {
  REQUIRE(prefix(cache, chain(1, 4)) == 3);
  REQUIRE(serves(cache, chain(1, 3)));
  const Json status = Json::parse(program.run({"status", "--json"}).out);
  REQUIRE(status.at("nodes").size() == 3);
  CHECK(status.at("leader") == status.at("nodes").at(0).at("id"));
  CHECK(status.at("hits").dump() == R"({"disk":0,"memory":0,"peer":3,"store":0})");
  const Json& by_holder = status.at("peer_hits");
  CHECK(by_holder.at("memory").get<int>() + by_holder.at("disk").get<int>() == 3);
  CHECK(status.at("hit_ratio").at("peer") == 0.75);
  CHECK(status.at("caches").at(0).at("saved_blocks") == 5);

  const Outcome text = program.run({"status"});
  CHECK_THAT(text.out, says("cluster observed: 3 nodes") && says("75.0% from peer") &&
                           says("of 64.0 MiB") && says(hostile_shown));
  CHECK_THAT(text.out, says("3 blocks from peers: "));
  CHECK_FALSE(has_controls(text.out));
  CHECK(
      Json::parse(program.start({"status", "--watch", "--json"}).first_line()).at("nodes").size() ==
      3);
}

TEST_CASE_METHOD(ThreeProcesses, "a watcher is no member: it is not counted, and not missed") {
  Running watcher = program.start({"status", "--watch", "--json"});
  (void)watcher.first_line();
  CHECK(sum_of(leader->get("/metrics").body, "node_info") == 3);
  watcher.stop(SIGKILL);
  CHECK(cache.remove(chain(1, 1)).wait().ok());
}

TEST_CASE("status and doctor do not lead a cluster that has no node") {
  Program program;
  program.add_variable("KVACTOR_TIMEOUTS_JOIN=50ms");
  program.add_variable("KVACTOR_CLUSTER_FOLDER=" + (program.folder() / "meet").string());
  const Outcome nothing = program.run({"status", "--name", "empty"});
  CHECK((nothing.status == 1 && nothing.out.empty()));
  CHECK_THAT(nothing.err, says("no node"));
  CHECK(verdicts_of(program.run({"doctor", "--json", "--name", "empty"}))["leader"] == "warning");
}

TEST_CASE_METHOD(ThreeProcesses, "doctor tries every tier, beside a node that has the same disk") {
  const Outcome doctor = program.run(
      {"doctor", "--json", "--memory", "16MiB", "--disk", "disk", "--disk-size", "64MiB"});
  INFO(doctor.out);
  CHECK(doctor.status == 0);
  auto verdicts = verdicts_of(doctor);
  for (const char* check : {"configuration", "memory", "disk", "credential", "leader", "cluster"}) {
    CHECK(verdicts[check] == "ok");
  }
  CHECK_THAT(doctor.out, says("shared pool"));
  CHECK(serves(cache, chain(1, 3)));
}

TEST_CASE("doctor tries the link to every pool, and names each path and each failure") {
  const Program program;
  REQUIRE(program.run({"keygen"}).status == 0);
  const std::string address = LoopbackPort().address();
  const auto file = [&](const std::string& host, const std::string& network, const char* peer) {
    return program.file(
        host + ".toml",
        fmt::format("memory.size = '16MiB'\ntimeouts = {{peer = '{}', join = '1min'}}\n[cluster]\n"
                    "leader = '{}'\ncredential = 'cluster.pem'\nfolder = '{}'\nnetwork = '{}'\n",
                    peer, address, (program.folder() / host).string(), network));
  };
  const Running leader =
      program.start({"serve", "--config", file("a", "trusted", "1min"), "--listen", address});
  CHECK_THAT(leader.first_line(), says("blocks over plain TCP (no RDMA: ") || says("over RDMA"));
  const Running keeper =
      program.start({"serve", "--config", file("b", "untrusted", "1min"), "--json"});
  CHECK(Json::parse(keeper.first_line()).at("link") == "tls");

  const auto links = [&](const std::string& network, const char* peer, int status) {
    const Outcome doctor = program.run({"doctor", "--json", "--config", file("c", network, peer)});
    INFO(doctor.out);
    CHECK(doctor.status == status);
    std::map<std::string, std::string> details;
    const Json checks = Json::parse(doctor.out).at("checks");
    for (const Json& check : checks) {
      if (check.at("name") == "links") details[check.at("verdict")] = check.at("detail");
    }
    return details;
  };
  auto found = links("untrusted", "1min", 0);
  CHECK(found.size() == 1);
  CHECK_THAT(found["ok"], says(address) && says(", 127.0.0.1:") && says("TLS (cluster.network"));

  found = links("trusted", "1min", 0);
  CHECK_THAT(found["ok"], says(address) && (says("no RDMA: ") || says("over RDMA")));
  CHECK_THAT(found["warning"], !says(address) && says("over TLS"));

  // The leader waits longer for the frozen keeper than doctor does.
  keeper.signal(SIGSTOP);
  found = links("untrusted", "2s", 1);
  keeper.signal(SIGCONT);
  CHECK_THAT(found["ok"], says(address));
  CHECK_THAT(found["failed"], says("cannot reach 127.0.0.1:") && !says(address));
}

TEST_CASE("doctor names what is wrong, and how to mend it") {
  const Rig rig(Way::node);
  Program stranger;
  stranger.add_variable("KVACTOR_TIMEOUTS_PEER=30s");
  stranger.add_variable("KVACTOR_CLUSTER_FOLDER=" + (stranger.folder() / "meet").string());
  const auto examine = [&](Strings arguments, int status) {
    arguments.insert(arguments.begin(), {"doctor", "--json"});
    const Outcome doctor = stranger.run(arguments);
    CHECK(doctor.status == status);
    return verdicts_of(doctor);
  };
  auto verdicts = examine({"--leader", rig.node().address(), "--memory", "1PiB", "--disk",
                           stranger.file("plain", "") + "/disk"},
                          1);
  for (const char* check : {"memory", "disk", "credential"}) CHECK(verdicts[check] == "failed");
  CHECK(verdicts["UCX"] == "ok");
  const LoopbackPort nobody;
  stranger.add_variable("KVACTOR_TIMEOUTS_JOIN=50ms");
  CHECK(examine({"--leader", nobody.address()}, 1)["leader"] == "failed");
  CHECK(examine({"--config", stranger.file("bad.toml", "[memory]\nsiez = 1\n")},
                2)["configuration"] == "failed");
}

TEST_CASE("probes need no token, and a node without a leader is alive but not ready") {
  Program program;
  const LoopbackPort nobody;
  for (const char* variable : {"KVACTOR_CLUSTER_WITHOUT_LEADER=start", "KVACTOR_TIMEOUTS_JOIN=50ms",
                               "KVACTOR_HTTP_TOKEN=secret"}) {
    program.add_variable(variable);
  }
  program.add_variable("KVACTOR_CLUSTER_FOLDER=" + (program.folder() / "meet").string());
  const Served lost(program, {"--memory", "0", "--leader", nobody.address()});
  CHECK(lost.get("/healthz").status == 200);
  CHECK(lost.get("/readyz").status == 503);
  CHECK(lost.get("/metrics").status == 401);
}

TEST_CASE("replay --trace has each request's spans, from every node") {
  const Host host;
  const std::string requests =
      host.program.file("requests", "{\"hash_ids\": [1, 2]}\n{\"hash_ids\": [1, 2, 3]}\n");
  const std::size_t nodes = GENERATE(1, 2);
  Strings arguments{"replay", requests, "--memory", "16MiB", "--trace", "spans.json"};
  if (nodes > 1) arguments.insert(arguments.end(), {"--nodes", "2"});
  REQUIRE(host.program.run(arguments).status == 0);
  std::set<std::int64_t> processes;
  Strings operations;
  for (const Json& slice : slices_of(contents_of(host.program.folder() / "spans.json"))) {
    const std::string request = slice.at("args").at("external_id");
    if (request == "2") processes.insert(slice.at("pid").get<std::int64_t>());
    if (slice.at("cat") == "operation" && request != "0")
      operations.push_back(request + slice.at("name").get<std::string>());
  }
  CHECK(operations == Strings{"1match", "1save", "2match", "2load", "2save"});
  CHECK(processes.size() == nodes);

  CHECK(host.program.run({"replay", requests, "--trace", requests}).status == 2);
  CHECK(host.program.run({"replay", requests, "--trace", "no/such/folder"}).status == 2);
}

}  // namespace
}  // namespace kvactor::test
