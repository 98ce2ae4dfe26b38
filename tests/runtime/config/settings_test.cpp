#include "runtime/config/settings.hpp"

#include <algorithm>
#include <chrono>

#include <sched.h>

#include "tests/runtime/config/scratch.hpp"

namespace kvactor::test {

using config::resolve;
using namespace std::chrono_literals;

TEST_CASE_METHOD(Scratch, "no configuration gives a private runtime with a 1 GiB pool") {
  const auto settings = value_of(resolve({}));
  CHECK(settings.memory.size_bytes == 1_GiB);
  CHECK(settings.memory.policy == "adaptive");
  CHECK(settings.backends == Backends::defaults());
  CHECK(settings.warnings.empty());
  CHECK_FALSE(settings.cluster.is_set());
}

TEST_CASE_METHOD(Scratch, "the default lanes follow the CPUs that the process may use") {
  cpu_set_t all;
  REQUIRE(sched_getaffinity(0, sizeof all, &all) == 0);
  CHECK(static_cast<int>(resolve({})->copy.lanes) == std::min(CPU_COUNT(&all), 4));

  int first = 0;
  while (!CPU_ISSET(first, &all)) ++first;
  cpu_set_t one{};
  CPU_SET(first, &one);
  REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
  CHECK(resolve({})->copy.lanes == 1);
  REQUIRE(sched_setaffinity(0, sizeof all, &all) == 0);
}

TEST_CASE_METHOD(Scratch, "each layer overrides only what it sets") {
  set("KVACTOR_CONFIG", write("[timeouts]\nmatch = '1s'\nload = '1s'\nsave = '1s'"));
  set("KVACTOR_TIMEOUTS_LOAD", "5s");
  set("KVACTOR_TIMEOUTS_SAVE", "5s");
  const auto settings = value_of(resolve({.timeouts = {.save = 9s}}));
  CHECK(settings.limits.queued_operations == 2000);
  CHECK(settings.timeouts.match == 1s);
  CHECK(settings.timeouts.load == 5s);
  CHECK(settings.timeouts.save == 9s);
}

TEST_CASE_METHOD(Scratch, "the effective configuration stands alone, so a key can be cleared") {
  set("KVACTOR_CONFIG", write("disk.path = 'kv'"));
  set("KVACTOR_TIMEOUTS_LOAD", "5s");
  Config whole = value_of(Config{.memory = {.size = 2_GiB}}.effective());
  CHECK(whole.disk.path == "kv");
  CHECK(whole.memory.size == 2_GiB);

  whole.disk = {};
  const auto settings = value_of(resolve(whole));
  CHECK_FALSE(settings.disk.is_set());
  CHECK(settings.timeouts.load == 5s);

  whole.file = "other.toml";
  check_refused(whole.effective(), {"standalone", "file"});
}

TEST_CASE_METHOD(Scratch, "the caller's file is read instead of the environment's") {
  set("KVACTOR_CONFIG", folder() + "/missing.toml");
  check_refused(resolve({}), {"KVACTOR_CONFIG", "missing.toml", "No such file"});
  CHECK(value_of(resolve_file("copy.lanes = 7")).copy.lanes == 7);
}

TEST_CASE_METHOD(Scratch, "variables are read like the keys of a file") {
  set("KVACTOR_MEMORY_MAX_BLOCKS", "12\r");
  set("KVACTOR_MEMORY_POLICY", "LRU");
  set("KVACTOR_CLUSTER_ETCD", "a:1, b:2");
  const auto settings = value_of(resolve({}));
  CHECK(settings.memory.max_blocks == 12U);
  CHECK(settings.memory.policy == "lru");
  CHECK(settings.cluster.etcd == std::vector<std::string>{"a:1", "b:2"});

  set("KVACTOR_TIMEOUTS_LOAD", "200");
  check_refused(resolve({}), {"KVACTOR_TIMEOUTS_LOAD", "ambiguous"});
}

TEST_CASE_METHOD(Scratch, "only variables of a known table are checked") {
  set("KVACTOR_HOME", "/opt/kvactor");
  set("KVACTOR_MEMORYLESS", "1");
  set("KVACTOR_CONFIG", "");
  set("KVACTOR_MEMORY_SIZE", "");
  set("KVACTOR_MEMORY_SIEZ", "");
  CHECK(value_of(resolve({})).memory.size_bytes == 1_GiB);
  set("KVACTOR_MEMORY_SIEZ", "1G");
  check_refused(resolve({}), {"KVACTOR_MEMORY_SIEZ", "KVACTOR_MEMORY_SIZE"});
}

TEST_CASE_METHOD(Scratch, "the variables that Kubernetes sets for a Service are left alone") {
  const std::string service = GENERATE("KVACTOR", "KVACTOR_CLUSTER", "KVACTOR_CLUSTER_LEADER",
                                       "KVACTOR_BACKENDS", "KVACTOR_CONFIG");
  set(service + "_SERVICE_HOST", "10.0.0.7");
  set(service + "_SERVICE_PORT", "6381");
  set(service + "_SERVICE_PORT_LEADER", "6381");
  set(service + "_PORT", "udp://10.0.0.7:6381");
  set(service + "_PORT_6381_UDP", "udp://10.0.0.7:6381");
  set(service + "_PORT_6381_UDP_PORT", "6381");
  set(service + "_PORT_6382_TCP_ADDR", "10.0.0.7");
  const auto settings = value_of(resolve({}));
  CHECK_FALSE(settings.cluster.is_set());
  CHECK(settings.warnings.empty());

  set("KVACTOR_CLUSTER_PORT", "6381");
  check_refused(resolve({}), {"unknown variable KVACTOR_CLUSTER_PORT"});
}

TEST_CASE_METHOD(Scratch, "a variable that was meant for kvactor is never ignored in silence") {
  SECTION("a table without a key") {
    set("KVACTOR_MEMORY", "8G");
    check_refused(resolve({}), {"KVACTOR_MEMORY names a table", "KVACTOR_MEMORY_SIZE"});
  }
  SECTION("a name that is nearly right") {
    const auto [typed, meant] =
        GENERATE(table<std::string, std::string>({{"KVACTOR_MEM_SIZE", "KVACTOR_MEMORY_SIZE"},
                                                  {"KVACTOR_TIMEOUT_LOAD", "KVACTOR_TIMEOUTS_LOAD"},
                                                  {"KVACTOR_LEADER", "KVACTOR_CLUSTER_LEADER"},
                                                  {"KVACTOR_CONFIG_FILE", "KVACTOR_CONFIG"},
                                                  {"KVACTOR_LOGLEVEL", "KVACTOR_LOG_LEVEL"}}));
    set(typed, "1");
    set("KVACTOR_HOME", "/opt/kvactor");
    CHECK(value_of(resolve({})).warnings ==
          std::vector{"the variable " + typed + " is not used; the nearest known one is " + meant});
  }
}

TEST_CASE_METHOD(Scratch, "a size that lacks its unit is named, with the unit") {
  check_refused(resolve_file("memory.size = 200"), {"memory.size", "200GiB"});
  check_refused(resolve_file("disk = {path = 'kv', size = 500}"), {"disk.size", "500GiB"});
  CHECK_THAT(value_of(resolve_file("memory.size = 16384")).warnings.at(0), says("16384MiB"));
  CHECK_THAT(value_of(resolve_file("limits.queued_bytes = 64")).warnings.at(0), says("64GiB"));
  CHECK(value_of(resolve_file("memory.size = 1048576")).warnings.empty());
}

TEST_CASE_METHOD(Scratch, "disk.path is a folder or a list of them, in every layer") {
  using Paths = std::vector<std::string>;
  const auto settings = value_of(resolve_file("disk = {path = ['a', 'file:///b'], size = '2GiB'}"));
  CHECK(settings.disk.paths == Paths{"a", "/b"});
  CHECK(settings.disk.total_bytes() == 4_GiB);

  const Config listed = value_of(Config::from_toml("disk.path = ['a', 'b']"));
  CHECK((listed.disk.paths == Paths{"a", "b"} && !listed.disk.path));
  CHECK(value_of(Config::from_toml(value_of(listed.to_toml()))).disk.paths == Paths{"a", "b"});
  CHECK(value_of(Config::from_toml("disk.path = ['a']")).disk.path == "a");

  set("KVACTOR_DISK_PATH", "a,b");
  CHECK(value_of(resolve({})).disk.paths == Paths{"a,b"});
  set("KVACTOR_DISK_PATH", "[a]");
  CHECK(value_of(resolve({})).disk.paths == Paths{"[a]"});
  set("KVACTOR_DISK_PATH", R"(["a,b", "c"])");
  CHECK(value_of(resolve({})).disk.paths == Paths{"a,b", "c"});
  CHECK(value_of(resolve({.disk = {.path = "d"}})).disk.paths == Paths{"d"});
  CHECK(value_of(resolve({.disk = {.paths = {"d", "e"}}})).disk.paths == Paths{"d", "e"});
}

TEST_CASE_METHOD(Scratch, "a bad list of folders is refused with its cause") {
  check_refused(resolve_file("disk.path = []"), {"disk.path", "empty"});
  check_refused(resolve_file("disk.path = ['a', './a/']"), {"disk.path", "twice"});
  check_refused(resolve_file("disk.path = ['a', ['b']]"), {"disk.path", "a list"});
  check_refused(resolve({.disk = {.path = "a", .paths = {"b"}}}), {"disk.paths", "both"});
  check_refused(resolve({.disk = {.paths = std::vector<std::string>(65, "a")}}), {"64 folders"});
}

TEST_CASE_METHOD(Scratch, "a path may be a file URI, and no other URI") {
  const auto with_path = [](const char* path) { return resolve({.disk = {.path = path}}); };
  for (const char* path :
       {"/mnt/kv", "file:///mnt/kv", "FILE:/mnt/kv", "file://localhost/mnt/kv"}) {
    CHECK(value_of(with_path(path)).disk.paths.at(0) == "/mnt/kv");
  }
  CHECK(value_of(with_path("run:1/kv")).disk.paths.at(0) == "run:1/kv");
  check_refused(with_path("s3://bucket/kv"), {"disk.path", "local path"});
  for (const char* path : {"file://mnt/kv", "file:kv", "file://", "file:///my%20kv"}) {
    check_refused(with_path(path), {"disk.path", "plain path"});
  }
  check_refused(with_path("$HOME/kv"), {"disk.path", "variable"});
  check_refused(with_path("/mnt/${POD}"), {"disk.path", "variable"});

  const auto cluster =
      value_of(
          resolve(
              {.cluster = {.name = "a", .credential = "file:///a.pem", .folder = "file:///meet"}}))
          .cluster;
  CHECK(cluster.credential == "/a.pem");
  CHECK(cluster.folder == "/meet");
}

TEST_CASE_METHOD(Scratch, "a key may be written with its table and a dot, in JSON too") {
  const auto settings = value_of(
      resolve_file(R"({"memory.size": "32GiB", "memory": {"policy": "lru"}, "backends.UCX": {}})"));
  CHECK(settings.memory.size_bytes == 32_GiB);
  CHECK(settings.memory.policy == "lru");
  CHECK(settings.backends == Backends::none().add("UCX"));
  check_refused(resolve_file(R"({"memory.size": "1G", "memory": {"size": "2G"}})"), {"twice"});
  check_refused(resolve_file(R"({"memory.siez": "1G"})"), {"memory.siez", "memory.size"});
  check_refused(resolve_file(R"({"backend.UCX": {}})"), {"backend.UCX", R"(is "backends")"});
  check_refused(resolve_file(R"({"memroy.size": "1G"})"), {"memroy.size", "memory.size"});
}

TEST_CASE_METHOD(Scratch, "an unknown variable's control characters are escaped") {
  const std::string table = GENERATE("MEMORY", "BACKENDS");
  const std::string name = "KVACTOR_" + table + "_\x1b";
  set(name, "1");
  check_refused(resolve({}), {"KVACTOR_" + table + "_\\x1b"});
}

TEST_CASE_METHOD(Scratch, "the struct's values are checked") {
  check_refused(resolve({.memory = {.max_blocks = 0}}), {"memory.max_blocks", "at least 1"});
  check_refused(resolve({.memory = {.policy = "fifo"}}), {"memory.policy", "fifo", "lru"});
  check_refused(resolve({.disk = {.path = ""}}), {"disk.path", "empty"});
  check_refused(resolve({.disk = {.path = "a\nb"}}), {"disk.path", "control character"});
  check_refused(resolve({.disk = {.path = "a", .size = 0}}), {"disk.size"});
  check_refused(resolve({.disk = {.path = "a", .size = 200}}), {"disk.size", "1MiB"});
  check_refused(resolve({.memory = {.size = 0}, .disk = {.path = "a"}}),
                {"disk.path", "memory.size"});
  check_refused(resolve({.timeouts = {.match = 0s}}), {"timeouts.match", "above zero"});
  check_refused(resolve({.timeouts = {.load = Duration::min()}}), {"timeouts.load"});
  check_refused(resolve({.timeouts = {.save = Duration::max()}}), {"timeouts.save", "a year"});
  check_refused(resolve({.limits = {.queued_operations = 0}}), {"limits.queued_operations"});
  check_refused(resolve({.limits = {.queued_bytes = 0}}), {"limits.queued_bytes"});
  check_refused(resolve({.cluster = {.etcd = std::vector<std::string>()}}), {"cluster.etcd"});
  check_refused(resolve({.copy = {.lanes = 0}}), {"copy.lanes", "1 to 64"});
  check_refused(resolve({.copy = {.lanes = 65}}), {"copy.lanes", "1 to 64"});
  for (const char* address : {"host", ":1", "host:", "host:65536", "::1:80", "http://host:1"}) {
    check_refused(resolve({.cluster = {.listen = address}}), {"cluster.listen", "HOST:PORT"});
  }
  CHECK(value_of(resolve({.memory = {.size = 0}, .copy = {.lanes = 64}})).memory.size_bytes == 0);
}

TEST_CASE_METHOD(Scratch, "keys that depend on each other are checked across layers") {
  set("KVACTOR_CONFIG", write("disk.size = '1G'\ncluster.etcd = ['a:1']"));
  check_refused(resolve({}), {"disk.size", "disk.path"});
  set("KVACTOR_DISK_PATH", "kv-cache");
  CHECK(resolve({}).ok());
  check_refused(resolve({.cluster = {.leader = "a:1"}}), {"cluster.leader", "cluster.etcd"});
}

TEST_CASE_METHOD(Scratch, "cluster keys that would have no effect are refused") {
  check_refused(resolve({.cluster = {.credential = "a"}}), {"no effect", "cluster.name"});
  check_refused(resolve({.cluster = {.name = "a", .etcd_credential = "b"}}), {"cluster.etcd "});
  check_refused(resolve({.cluster = {.leader = "a:0"}}), {"cluster.leader", "port"});
  CHECK_FALSE(value_of(resolve_file("[disk]\n[cluster]")).cluster.is_set());
}

TEST_CASE_METHOD(Scratch, "a file reads the same however it was saved") {
  for (const char* text : {
           "\xEF\xBB\xBF[memory]\nsize = \"2GiB\"\n",
           "\r\n\r\n[memory]  \r\n\r\n\tsize='2 gb' # größer\r\n\r\n",
           "memory = {size = 2147483648}",
           "\xEF\xBB\xBF\r\n{\"memory\": {\"size\": \"2G\"}}\r\n",
       }) {
    CAPTURE(text);
    CHECK(value_of(resolve_file(text)).memory.size_bytes == 2_GiB);
  }
}

TEST_CASE_METHOD(Scratch, "a file that cannot be read is refused with the cause") {
  using namespace std::string_view_literals;
  check_refused(resolve({.file = folder()}), {folder(), "directory"});
  check_refused(resolve({.file = ""}), {"empty"});
  check_refused(resolve_file("\xFF\xFE[\0m\0"sv), {"kv.toml", "UTF-16"});
  check_refused(resolve_file("\0[\0m"sv), {"kv.toml", "UTF-16"});
  check_refused(resolve_file("\n# caf\xE9\n"), {"kv.toml, line 2", "not UTF-8"});
  check_refused(resolve_file("[memory]\rsize = 1\r"), {"kv.toml", "CR alone"});
  check_refused(resolve_file("// mine\n{}"), {"kv.toml, line 1", "JSON has no comments"});
  check_refused(resolve_file(std::string(2_MiB, '#')), {"kv.toml", "1 MiB"});
  check_refused(resolve_file("\r\n[memory]\r\nsiez = 1"), {"kv.toml, line 3", "memory.size"});
}

}  // namespace kvactor::test
