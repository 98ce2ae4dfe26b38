// The commands that make or join a cluster, as real processes.

#include <csignal>
#include <filesystem>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "backends/file/small_files.hpp"
#include "tests/cli/program.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/etcd.hpp"

namespace kvactor::test {
namespace {

namespace fs = std::filesystem;
using Arguments = std::vector<std::string>;
using Json = nlohmann::json;

/// Nine blocks, of which four are distinct.
const std::string shared_trace = R"({"hash_ids": [1, 2]}
{"hash_ids": [1, 2, 3]}
{"hash_ids": [1, 2, 3, 4]}
)";

/// The timeouts leave room for a slow machine.
const std::string long_timeout =
    "[memory]\nsize = '64MiB'\n[timeouts]\npeer = '30s'\njoin = '30s'\n";

/// The path of a configuration for a cluster that only this program's runs are in.
std::string private_cluster(const Program& program) {
  return program.file("cluster.toml", long_timeout + "[cluster]\nname = 'test'\nfolder = '" +
                                          (program.folder() / "meet").string() + "'\n");
}

Json replay(const Program& program, Arguments arguments) {
  arguments.insert(arguments.begin(), {"replay", "-", "--json"});
  const Outcome outcome = program.run(std::move(arguments), shared_trace);
  INFO(outcome.err);
  REQUIRE(outcome.status == 0);
  return Json::parse(outcome.out);
}

TEST_CASE("keygen writes a private file, and never replaces one") {
  const Program program;
  const Outcome made = program.run({"keygen"});
  CHECK(made.status == 0);
  CHECK_THAT(made.out, says("cluster.pem") && says("--credential"));
  const fs::path path = program.folder() / "cluster.pem";
  const std::string credential = contents_of(path);
  CHECK_THAT(credential, says("PRIVATE KEY"));
  CHECK((fs::status(path).permissions() & ~fs::perms::owner_all) == fs::perms::none);

  const Outcome again = program.run({"keygen"});
  CHECK(again.status == 2);
  CHECK_THAT(again.err, says("cluster.pem"));
  CHECK(contents_of(path) == credential);

  const Outcome other = program.run({"keygen", "other.pem", "--json"});
  CHECK(Json::parse(other.out).at("credential") == "other.pem");
  CHECK(contents_of(program.folder() / "other.pem") != credential);
}

TEST_CASE("serve says when it is ready and in which role, and stops cleanly on a signal") {
  const Program program;
  const std::string config = private_cluster(program);
  Running first = program.start({"serve", "--config", config});
  const std::string ready = "ready: leader, cluster test, memory 64.0 MiB, no disk";
  CHECK(first.first_line() == ready);
  Running second = program.start({"serve", "--config", config, "--memory", "32MiB", "--json"});
  const Json follower = Json::parse(second.first_line());
  CHECK(follower.at("role") == "follower");
  CHECK(follower.at("memory_bytes") == 32 << 20);

  CHECK(second.stop(SIGINT).status == 0);
  const Outcome stopped = first.stop(SIGTERM);
  CHECK(stopped.status == 0);
  CHECK(stopped.out == ready + "\n");
}

TEST_CASE("serve keeps the blocks of an engine without a pool, over a restart of both") {
  const Program program;
  const std::string config = private_cluster(program);
  for (const int hits : {5, 9}) {
    Running keeper =
        program.start({"serve", "--config", config, "--disk", "disk", "--disk-size", "64MiB"});
    REQUIRE_THAT(keeper.first_line(), says("in disk"));
    const Json result = replay(program, {"--config", config, "--memory", "0"});
    CHECK(result.at("hit_blocks") == hits);
    CHECK(result.at("hits").at("peer") == hits);
    // After the restart, each of the four blocks comes from the keeper's disk once.
    CHECK(result.at("peer_hits") == Json{{"memory", 5}, {"disk", hits - 5}});
    CHECK(keeper.stop(SIGTERM).status == 0);
  }
}

TEST_CASE("forget gives up a disk that is away, which a later leader has remembered") {
  const Program program;
  const std::string config = private_cluster(program);
  Running gone =
      program.start({"serve", "--config", config, "--disk", "disk", "--disk-size", "64MiB"});
  REQUIRE_THAT(gone.first_line(), says("ready"));
  REQUIRE(gone.stop(SIGTERM).status == 0);
  const Running leader = program.start({"serve", "--config", config});
  REQUIRE_THAT(leader.first_line(), says("ready"));

  const std::string place =
      backends::net::host_name() + ':' + fs::canonical(program.folder() / "disk").string();
  const Outcome mistyped = program.run({"forget", "other:/disk", "--config", config});
  CHECK(mistyped.status == 2);
  CHECK_THAT(mistyped.err, says(place));
  const Outcome forgotten = program.run({"forget", place, "--config", config, "--json"});
  CHECK(Json::parse(forgotten.out).at("forgotten") == place);
  CHECK_THAT(program.run({"forget", place, "--config", config}).err, says("no disk"));
}

TEST_CASE("a leader that cannot be reached is exit status 1") {
  const Program program;
  const LoopbackPort nobody;
  REQUIRE(program.run({"keygen"}).status == 0);
  const std::string config = program.file(
      "far.toml", "[memory]\nsize = '64MiB'\n[timeouts]\njoin = '200ms'\n[cluster]\nleader = '" +
                      nobody.address() + "'\ncredential = 'cluster.pem'\n");
  for (Arguments arguments :
       {Arguments{"serve"}, Arguments{"replay", "-"}, Arguments{"replay", "-", "--nodes", "2"}}) {
    CAPTURE(arguments);
    arguments.insert(arguments.end(), {"--config", config});
    const Outcome outcome = program.run(arguments, shared_trace);
    CHECK(outcome.status == 1);
    CHECK_THAT(outcome.err, says(nobody.address()));
    CHECK(outcome.out.empty());
  }
}

TEST_CASE("serve joins a leader only with its credential") {
  const Program program;
  for (const char* file : {"ours.pem", "theirs.pem"}) {
    REQUIRE(program.run({"keygen", file}).status == 0);
  }
  const std::string config = program.file("patient.toml", long_timeout);
  const std::string address = LoopbackPort().address();
  const auto serve = [&](const char* flag, const char* credential) {
    return program.start({"serve", "--config", config, flag, address, "--credential", credential});
  };
  const Running leader = serve("--listen", "ours.pem");
  REQUIRE_THAT(leader.first_line(), says("ready: leader") && says(address) &&
                                        says("blocks over TLS (cluster.network = \"trusted\""));
  CHECK_THAT(serve("--leader", "ours.pem").first_line(), says("ready: follower"));
  const Outcome refused = serve("--leader", "theirs.pem").wait();
  CHECK(refused.status == 1);
  CHECK_THAT(refused.err, says("credential"));
}

TEST_CASE("a replay on several nodes hits as one does, and leaves nothing behind") {
  const Program program;
  const std::string config = program.file("patient.toml", long_timeout);
  const std::string nodes = GENERATE("1", "3", "4");
  const Json result = replay(program, {"--config", config, "--nodes", nodes});
  CHECK(result.at("requests") == 3);
  CHECK(result.at("hit_blocks") == 5);
  CHECK(result.at("hits").at("peer") == (nodes == "1" ? 0 : 5));
  CHECK(result.at("wrong_blocks") == 0);
  CHECK(result.at("match").at("calls") == 3);
  for (const auto& entry : fs::directory_iterator(program.folder())) CHECK(!entry.is_directory());
}

TEST_CASE("each node of a replay has its own disk, which a later replay finds warm") {
  const Program program;
  const std::string config = program.file("patient.toml", long_timeout);
  for (const int hits : {5, 9}) {
    const Json result = replay(
        program, {"--config", config, "--nodes", "2", "--disk", "disk", "--disk-size", "64MiB"});
    CHECK(result.at("hit_blocks") == hits);
  }
  for (const char* node : {"node-0", "node-1"})
    CHECK(!fs::is_empty(program.folder() / "disk" / node));
}

TEST_CASE("the nodes of a replay join the configured cluster") {
  const Program program;
  const std::string config = private_cluster(program);
  const Running keeper = program.start({"serve", "--config", config});
  REQUIRE_THAT(keeper.first_line(), says("ready"));
  for (const int hits : {5, 9}) {
    const Json result = replay(program, {"--config", config, "--nodes", "2", "--memory", "0"});
    CHECK(result.at("hits").at("peer") == hits);
  }
}

}  // namespace
}  // namespace kvactor::test
