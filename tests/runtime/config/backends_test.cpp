#include "kvactor/backends.hpp"

#include <string>
#include <vector>

#include "runtime/config/backend_table.hpp"
#include "tests/runtime/config/scratch.hpp"

namespace kvactor::test {
namespace {

using config::resolve;
using Names = std::vector<std::string>;
using Parameters = Backends::Parameters;

constexpr std::string_view kvbm_file = R"([tokio]
worker_threads = 4
[cache.host]
cache_size_gb = 4.0
[telemetry]
since = 2026-01-01
[nixl.backends.GDS]
threads = "4"
)";

}  // namespace

TEST_CASE("the backend table is a set of names in any letter case") {
  CHECK(Backends::defaults().names() == Names{"POSIX", "UCX"});
  CHECK(Backends::none().names().empty());

  auto backends = Backends::none().add("gds", {{"threads", "4"}}).add("Ucx");
  CHECK(backends.enabled("Gds"));
  CHECK(backends.parameters("gds") == Parameters{{"threads", "4"}});
  CHECK(backends.parameters("ucx") == Parameters{});
  CHECK_FALSE(backends.enabled("POSIX"));
  CHECK_FALSE(backends.parameters("POSIX").has_value());

  backends.add("GDS", {{"buffer_size", "1M"}}).add("posix");
  CHECK(backends.parameters("gds") == Parameters{{"buffer_size", "1M"}});
  Names visited;
  for (const auto& entry : backends) visited.push_back(entry.first);
  CHECK(visited == Names{"GDS", "POSIX", "UCX"});
}

TEST_CASE("the backend table survives JSON and TOML") {
  for (const auto& backends :
       {Backends::none(), Backends::defaults(),
        Backends::none().add("gds_mt", {{"threads", "4"}, {"odd \"key\".é", ""}})}) {
    const Config config{.backends = backends};
    CHECK(value_of(Config::from_json(value_of(config.to_json()))).backends == backends);
    CHECK(value_of(Config::from_toml(value_of(config.to_toml()))).backends == backends);
  }
}

TEST_CASE("both spellings of the table, with or without quotes, mean the same") {
  const auto expected =
      Backends::none().add("GDS", {{"threads", "4"}}).add("POSIX", {{"use_uring", "false"}});
  CHECK(value_of(Config::from_toml("[nixl.backends.gds]\nthreads = 4\n"
                                   "[backends.Posix]\nuse_uring = false"))
            .backends == expected);
  CHECK(value_of(Config::from_json(R"({"nixl": {"backends":
            {"GDS": {"threads": "4"}, "posix": {"use_uring": false}}}})"))
            .backends == expected);
}

TEST_CASE("a backend given twice is an error") {
  check_refused(Config::from_toml("[backends.ucx]\n[backends.UCX]"), {"line 2", "UCX", "twice"});
  check_refused(Config::from_toml("[backends.UCX]\n[nixl.backends.UCX]"), {"UCX", "twice"});
}

TEST_CASE_METHOD(Scratch, "an unknown backend or a malformed value is named") {
  check_refused(resolve_file("[backends.RDMA]"),
                {"line 1", "RDMA", "GDS, GDS_MT, OBJ, POSIX, UCX"});
  check_refused(resolve_file("backends.UCX = false"), {"backends.UCX", "leave it out"});
  check_refused(resolve_file("backends = 3"), {"backends", "expected a table"});
  check_refused(resolve_file("[backends.UCX]\ndevice_list = ['a']"), {"line 2", "device_list"});

  const auto with = [](const char* name, const Parameters& parameters) {
    return resolve({.backends = Backends::none().add(name, parameters)});
  };
  check_refused(with("mooncake", {}), {"MOONCAKE", "POSIX"});
  check_refused(with("UCX", {{"engine_config", "fast"}}), {"engine_config", "fast", "KEY=VALUE"});
  check_refused(with("POSIX", {{"use_uring", "maybe"}}), {"backends.POSIX.use_uring", "maybe"});
  check_refused(with("POSIX", {{"kernel_queue_size", "0"}}), {"kernel_queue_size", "at least 1"});
  check_refused(with("GDS_MT", {{"buffer_size", "big"}}), {"backends.GDS_MT.buffer_size", "big"});
  check_refused(with("GDS", {{"threads", "2"}, {"thread_count", "4"}}), {"two values"});
  CHECK(with("UCX", {{"engine_config", "TLS=rc,tcp,RNDV_THRESH=0"}}).ok());
}

TEST_CASE_METHOD(Scratch, "a parameter that is not used gets one warning") {
  const auto settings = value_of(resolve_file("[backends.UCX]\nthreads = 4\ndevice_list = 'a'"));
  REQUIRE(settings.warnings.size() == 1);
  CHECK_THAT(settings.warnings[0], says("backends.UCX") && says("threads"));
}

TEST_CASE_METHOD(Scratch, "UCX's parameters get one warning unless cluster.network is set") {
  const std::string file =
      "[backends.UCX]\ndevice_list = 'a'\nengine_config = 'TLS=rc'\n[cluster]\nleader = 'a:1'\n";
  const auto settings = value_of(resolve_file(file));
  CHECK_FALSE(settings.cluster.trusts_network());
  REQUIRE(settings.warnings.size() == 1);
  CHECK_THAT(settings.warnings[0], says("backends.UCX") && says("cluster.network"));

  CHECK(value_of(resolve_file(file + "network = 'untrusted'")).warnings.empty());
  check_refused(resolve_file(file + "network = 'safe'"), {"cluster.network", "untrusted, trusted"});
  set("KVACTOR_CLUSTER_NETWORK", "Trusted");
  CHECK(value_of(resolve_file(file)).warnings.empty());
  CHECK(value_of(resolve_file(file)).cluster.trusts_network());
}

TEST_CASE_METHOD(Scratch, "a higher layer replaces the backend table whole") {
  CHECK(value_of(resolve_file("[backends]")).backends == Backends::none());
  CHECK(value_of(resolve_file("[nixl]")).backends == Backends::defaults());

  set("KVACTOR_CONFIG", write("[backends.UCX]\nunused = 1\n[backends.GDS]"));
  CHECK(value_of(resolve({})).backends.names() == Names{"GDS", "UCX"});
  set("KVACTOR_BACKENDS", "ucx, posix");
  CHECK(value_of(resolve({})).backends == Backends::defaults());
  CHECK(value_of(resolve({})).warnings.empty());
  set("KVACTOR_BACKENDS", R"({"gds": {"threads": 2}})");
  CHECK(value_of(resolve({})).backends == Backends::none().add("GDS", {{"threads", "2"}}));
  CHECK(value_of(resolve({.backends = Backends::none()})).backends == Backends::none());

  set("KVACTOR_BACKENDS_UCX", "1");
  check_refused(resolve({}), {"KVACTOR_BACKENDS_UCX", "UCX,POSIX"});
}

TEST_CASE_METHOD(Scratch, "a tier whose backend is disabled is an error that names both") {
  check_refused(resolve_file("disk.path = 'a'\n[backends.UCX]"), {"disk", "POSIX"});
  // Only RDMA needs UCX.
  CHECK(resolve_file("cluster.leader = 'a:1'\n[backends.POSIX]").ok());
  CHECK(resolve_file("disk.path = 'a'\n[backends.GDS]").ok());
  CHECK(resolve_file("cluster.name = 'one-host'\n[backends]").ok());
}

TEST_CASE_METHOD(Scratch, "a KVBM file gives its nixl table, and the others are named") {
  const auto settings = value_of(resolve_file(kvbm_file));
  CHECK(settings.backends == Backends::none().add("GDS", {{"threads", "4"}}));
  REQUIRE(settings.warnings.size() == 1);
  CHECK_THAT(settings.warnings[0], says(R"("tokio", "cache", "telemetry")"));

  CHECK(value_of(resolve_file("[cache.host]")).backends == Backends::defaults());
  CHECK(value_of(resolve_file("[tokio]\n[copy]\nlanes = 9")).copy.lanes == 9);
}

TEST_CASE_METHOD(Scratch, "kvactor's own tables may be added to a KVBM file") {
  const auto settings = value_of(resolve_file(std::string("max_seq_len = 4096\n")
                                                  .append(kvbm_file)
                                                  .append("[metrics]\n[memory]\nsize = '2G'")));
  CHECK(settings.memory.size_bytes == 2_GiB);
  REQUIRE(settings.warnings.size() == 1);
  CHECK_THAT(settings.warnings[0], says("max_seq_len") && says("telemetry") && says("metrics"));
}

TEST_CASE_METHOD(Scratch, "a slip is not mistaken for a KVBM table") {
  check_refused(resolve_file(std::string(kvbm_file) + "[memroy]"), {"memroy", "\"memory\""});
  check_refused(resolve_file("[memory]\n[nixl.backends.UCX]\n[storage]"), {"storage"});
  check_refused(resolve_file("[cache]\nsize = '8G'"), {"unknown key \"cache\""});
}

TEST_CASE("GDS and GDS_MT differ only in how many readers they have by default") {
  const auto settings_of = [](std::string_view backend, Parameters parameters) {
    const auto settings =
        config::direct_settings(Backends::defaults().add(backend, parameters)).value();
    return std::vector<std::uint64_t>{settings.readers, settings.staging_bytes,
                                      settings.request_bytes};
  };
  using Values = std::vector<std::uint64_t>;
  CHECK_FALSE(config::direct_settings(Backends::defaults()));
  CHECK(settings_of("GDS", {}) == Values{1, 64_MiB, 16_MiB});
  CHECK(settings_of("GDS_MT", {}) == Values{4, 64_MiB, 16_MiB});
  CHECK(settings_of("GDS", {{"threads", "3"}, {"buffer_size", "1048577"}}) ==
        Values{3, 1_MiB, 16_MiB});
  CHECK(settings_of("GDS_MT", {{"thread_count", "1000"}, {"max_request_size", "1"}}) ==
        Values{64, 64_MiB, 4_KiB});
}

}  // namespace kvactor::test
