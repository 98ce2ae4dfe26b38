// Clients and managers that come and go.

#include <csignal>

#include "tests/support/catch.hpp"
#include "tests/support/process.hpp"
#include "tests/tair/http_client.hpp"
#include "tests/tair/rig.hpp"

namespace kvactor::test {
namespace {

bool holds_in_child(const std::function<bool()>& claim) {
  return in_child([&] {
           prctl(PR_SET_PDEATHSIG, SIGKILL);
           try {
             return claim() ? 0 : 1;
           } catch (const std::exception& error) {
             std::fprintf(stderr, "in the child: %s\n", error.what());
             return 2;
           }
         }) == 0;
}

std::string addresses(const std::string& first, const std::string& second) {
  return "[" + json_string(first) + "," + json_string(second) + "]";
}

bool is_answered(MetaClient& meta) {
  return meta.MatchMeta("", {1}, {}, {}, 0).first == ER_OK;
}

TEST_CASE("a scheduler and the workers of its specs are separate processes") {
  const Way way = GENERATE(as<Way>(), Way::node, Way::http, Way::files);
  INFO(name_of(way));
  const Rig rig(way);
  const Setup setup = rig.setup();
  const auto meta = rig.scheduler(setup);
  REQUIRE(meta);
  const std::map<std::string, Strings> shares{{"tp0", {pattern(1), pattern(2)}},
                                              {"tp1", {pattern(3), pattern(4)}}};
  const WriteLocation write = start_write(*meta, {1, 2});
  for (const auto& share : shares) {
    CHECK(holds_in_child([&] {
      return save(*new_worker(setup, meta->GetStorageConfig(), share.first),
                  uris_of(write.locations, share.first), share.second) == ER_OK;
    }));
  }
  finish_write(*meta, write);
  const Locations found = prefix_of(*meta, {1, 2});
  for (const auto& share : shares) {
    CHECK(holds_in_child([&] {
      return load(*new_worker(setup, meta->GetStorageConfig(), share.first),
                  uris_of(found, share.first)) == share.second;
    }));
  }
}

TEST_CASE("blocks outlive the process that saved them, even if it never closes its clients") {
  const Rig rig(Way::node);
  const Setup setup = rig.setup();
  REQUIRE(holds_in_child([&]() -> bool {
    const Engine engine(rig, setup);
    engine.put({1, 2}, {pattern(1), pattern(2)});
    _exit(0);
  }));
  CHECK(Engine(rig, setup).get({1, 2}) == Strings{pattern(1), pattern(2)});
}

TEST_CASE("a forked child cannot use its parent's clients, and creates its own") {
  const Way way = GENERATE(as<Way>(), Way::embedded, Way::node, Way::files);
  INFO(name_of(way));
  const Rig rig(way);
  const Setup setup = rig.setup();
  Engine parent(rig, setup);
  const UriStrVec uris = parent.put({1}, {pattern(1)});
  CHECK(holds_in_child([&] {
    if (is_answered(*parent.meta) || load_code(*parent.worker, uris) == ER_OK) return false;
    parent.meta.reset();
    parent.worker.reset();
    const Engine child(rig, setup);
    child.put({2}, {pattern(2)});
    return child.get({2}) == Strings{pattern(2)};
  }));
  CHECK(parent.get({1, 2}).size() == (way == Way::embedded ? 1 : 2));
}

TEST_CASE("a client that shares no memory with its manager needs the credential") {
  const Program other_host;
  REQUIRE(other_host.run({"keygen"}).status == 0);
  const std::string credential = other_host.folder() / "cluster.pem";
  const Rig rig(Way::node, {"--credential", credential});
  const Variable folder("KVACTOR_CLUSTER_FOLDER", other_host.folder() / "meet");
  const Setup setup = rig.setup();
  CHECK_FALSE(rig.scheduler(setup));
  const Variable given("KVACTOR_CLUSTER_CREDENTIAL", credential);
  Engine(rig, setup).put({1, 2}, {pattern(1), pattern(2)});
  CHECK(Engine(rig, setup).get({1, 2}) == Strings{pattern(1), pattern(2)});
}

TEST_CASE("a dead first address is passed over") {
  const Rig rig(Way::node);
  const LoopbackPort nobody;
  const Engine engine(
      rig, rig.setup().with("address", addresses(nobody.address(), rig.node().address())));
  engine.put({1}, {pattern(1)});
  CHECK(engine.get({1}) == Strings{pattern(1)});
}

TEST_CASE("clients go on after their manager has restarted") {
  const Way way = GENERATE(as<Way>(), Way::node, Way::files);
  INFO(name_of(way));
  const Rig rig(way);
  const Engine engine(rig);
  engine.put({1}, {pattern(1)});
  const WriteLocation open = start_write(*engine.meta, {2});
  rig.node().stop(SIGKILL);
  rig.node().start();
  REQUIRE(eventually([&] { return is_answered(*engine.meta); }));
  CHECK(engine.meta->FinishWrite("", open.write_session_id, Offset{1}, {}) ==
        ER_SERVICE_INTERNAL_ERROR);
  CHECK(engine.get({1}).empty());
  engine.put({1, 2}, {pattern(3), pattern(4)});
  CHECK(engine.get({1, 2}) == Strings{pattern(3), pattern(4)});
}

TEST_CASE("a call to a manager that has gone ends with the code of a failed channel") {
  const Rig rig(Way::node);
  const Setup setup = rig.setup().with(
      "meta_channel_config", R"({"connection_timeout":30000,"call_timeout":50,"retry_time":1})");
  const auto meta = rig.scheduler(setup);
  REQUIRE(meta);
  rig.node().stop(SIGKILL);
  CHECK(meta->StartWrite("", {1}, {}, {}, ample_seconds).first == ER_INVALID_GRPCSTATUS);
}

TEST_CASE("a manager with a disk is warm after a restart") {
  const Rig rig(Way::node, {"--disk", "disk", "--disk-size", "64MiB"});
  const Setup setup = rig.setup().with("location_spec_infos", R"({"tp0":1024})");
  const UriStrVec uris = Engine(rig, setup).put({1, 2}, {pattern(1), pattern(2)});
  REQUIRE(rig.node().stop(SIGTERM).status == 0);
  rig.node().start();
  const Engine engine(rig, setup);
  CHECK(uris_of(prefix_of(*engine.meta, {1, 2, 3})) == uris);
  CHECK(engine.get({1, 2, 3}) == Strings{pattern(1), pattern(2)});
  CHECK(start_write(*engine.meta, {1, 2, 3}).locations.size() == 1);
}

TEST_CASE("a removal that misses a disk of the cluster is done here, but does not succeed") {
  const Rig rig(Way::node);
  const Engine engine(rig);
  engine.put({1}, {pattern(1)});
  Running keeper =
      rig.program.start({"serve", "--config", "node.toml", "--leader", rig.node().address(),
                         "--memory", "16MiB", "--disk", "disk", "--disk-size", "64MiB"});
  REQUIRE_THAT(keeper.first_line(), says("ready"));
  REQUIRE(keeper.stop(SIGTERM).status == 0);

  CHECK(engine.meta->RemoveCache("", {1}, {}, {}) == ER_SERVICE_INTERNAL_ERROR);
  CHECK(prefix_of(*engine.meta, {1}).empty());
}

TEST_CASE("clients follow a change of leader") {
  const Etcd etcd;
  const Rig rig(Way::node, {"--etcd", etcd.address()});
  const Node second(rig.program, {"--etcd", etcd.address()});
  REQUIRE_THAT(second.ready_line(), says("follower"));
  const Engine engine(
      rig, rig.setup().with("address", addresses(second.address(), rig.node().address())));
  engine.put({1}, {pattern(1)});
  REQUIRE(rig.node().stop(SIGTERM).status == 0);
  REQUIRE(eventually([&] { return is_answered(*engine.meta); }));
  engine.put({2}, {pattern(2)});
  CHECK(engine.get({2}) == Strings{pattern(2)});
}

}  // namespace
}  // namespace kvactor::test
