#include "runtime/config/settings.hpp"

#include <algorithm>
#include <chrono>

#include <sched.h>

#include "tests/config/scratch.hpp"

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
  CHECK_FALSE(settings.disk.path);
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
  check_refused(resolve_file(std::string(2_MiB, '#')), {"kv.toml", "1 MiB"});
  check_refused(resolve_file("\r\n[memory]\r\nsiez = 1"), {"kv.toml, line 3", "memory.size"});
}

}  // namespace kvactor::test
