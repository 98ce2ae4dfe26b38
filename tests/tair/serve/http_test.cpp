// `serve --http`: the form of its JSON, and whom it refuses.

#include <nlohmann/json.hpp>

#include "kvactor/units.hpp"
#include "tests/support/catch.hpp"
#include "tests/tair/http_client.hpp"
#include "tests/tair/rig.hpp"

namespace kvactor::test {
namespace {

using Json = nlohmann::json;
using namespace std::chrono_literals;

const Json registration = Json::parse(R"({
    "trace_id": "t", "instance_group": "default", "instance_id": "demo", "block_size": 4,
    "location_spec_infos": [{"name": "tp1", "size": "64"}, {"name": "tp0", "size": 32}],
    "model_deployment": {"model_name": "toy", "dtype": "bf16", "tp_size": 2},
    "location_spec_groups": [{"name": "z", "spec_names": ["tp0"]},
                             {"name": "a", "spec_names": ["tp1"]}]})");

std::string code_of(const Json& reply) {
  return reply.at("header").at("status").at("code");
}

/// As text, with what every reply has taken out.
std::string fields_of(Json reply) {
  CHECK(code_of(reply) == "OK");
  reply.erase("header");
  return reply.dump();
}

std::string normal(const std::string& json) {
  return Json::parse(json).dump();
}

/// A server that has the instance "demo".
struct Api : Rig {
  explicit Api(Way way = Way::http) : Rig(way) {
    REQUIRE(code_of(post("registerInstance", registration)) == "OK");
  }

  [[nodiscard]] Reply send(const std::string& request) const {
    return round_trip(node().http(), request);
  }
  [[nodiscard]] Json post(const std::string& method, const Json& request) const {
    const Reply reply = send(post_text("/api/" + method, request.dump()));
    REQUIRE(reply.status == 200);
    return Json::parse(reply.body);
  }
  /// `members` are JSON without the braces.
  [[nodiscard]] Json call(const std::string& method, const std::string& members = "") const {
    Json request = Json::parse("{" + members + "}");
    request.emplace("instance_id", "demo");
    return post(method, request);
  }
};

unsigned status_with(const Node& node, const std::string& headers) {
  return round_trip(node.http(), post_text("/api/getInstanceInfo", "{}", headers)).status;
}

TEST_CASE("replies have snake_case names, enum names, defaults, and int64 as strings") {
  const Api api(Way::files);
  const Json info = api.call("getInstanceInfo");
  CHECK(info.at("header").at("status").at("message").is_string());
  CHECK(info.at("header").at("request_id").is_string());
  CHECK(info.at("header").at("tracer_result").is_string());
  CHECK(info.at("instance_group") == "default");
  Json instance = info.at("instance_info");
  CHECK(instance.erase("quota_group_name") == 1);
  CHECK(instance.dump() == normal(R"({
      "instance_group_name": "default", "instance_id": "demo", "block_size": 4,
      "location_spec_infos": [{"name": "tp1", "size": "64"}, {"name": "tp0", "size": "32"}],
      "model_deployment": {"model_name": "toy", "dtype": "bf16", "use_mla": false, "tp_size": 2,
          "dp_size": 0, "lora_name": "", "pp_size": 0, "extra": "", "user_data": ""},
      "location_spec_groups": [{"name": "a", "spec_names": ["tp1"]},
                               {"name": "z", "spec_names": ["tp0"]}]})"));
  const std::string storages = api.post("registerInstance", registration).at("storage_configs");
  CHECK(Json::parse(storages).at(0).at("storage_spec").at("root_path") ==
        api.root().string() + "/");

  const std::string start = R"("write_timeout_seconds": 600, "novel": {"a": []}, "block_keys": )";
  const Json write = api.call("startWriteCache", start + R"(["9223372036854775807"])");
  CHECK(write.at("block_mask").dump() == R"({"offset":0})");
  const auto spec = [&](const std::string& name, const std::string& size) {
    const std::string path = api.root() / "demo" / name / "7fffffffffffffff";
    return Json{{"name", name}, {"uri", "file://files" + path + "?size=" + size}};
  };
  Json location{{"type", "ST_NFS"},
                {"spec_size", 2},
                {"location_specs", Json::array({spec("tp1", "64"), spec("tp0", "32")})}};
  CHECK(without_suffixes(write.at("locations").dump()) == Json::array({location}).dump());
  CHECK(api.call("startWriteCache", start + "[1, 9223372036854775807]").at("block_mask").dump() ==
        R"({"bool_masks":{"values":[false,true]}})");
  CHECK(fields_of(api.call("finishWriteCache", R"("success_blocks": {"offset": 1},
      "write_session_id": )" + write.at("write_session_id").dump())) == "{}");

  const std::string key = R"("block_keys": [9223372036854775807])";
  const std::string prefix = key + R"(, "query_type": "QT_PREFIX_MATCH", )";
  CHECK(api.call("getCacheLocation", prefix + R"("block_mask": {})").at("locations") ==
        write.at("locations"));
  CHECK(fields_of(api.call("getCacheLocation", prefix + R"("block_mask": {"offset": -1})")) ==
        R"({"locations":[]})");
  location["location_specs"].erase(0);
  CHECK(without_suffixes(api.call("getCacheLocation", prefix + R"("location_spec_names": ["tp0"])")
                             .at("locations")
                             .dump()) == Json::array({location}).dump());
  const std::string meta = api.call("getCacheMeta", key).at("metas").at(0);
  CHECK(Json::parse(meta).at("status") == "CLS_SERVING");
  CHECK(fields_of(api.call("removeCache", key)) == "{}");
  CHECK(api.call("getCacheMeta", key).at("locations").at(0).at("location_specs").dump() == "[]");
}

TEST_CASE("only TS_REMOVE_ALL_CACHE trims, and it takes the keys that are being written too") {
  const Api api(GENERATE(as<Way>(), Way::http, Way::files));
  const auto meta = api.scheduler(api.setup().with("instance_id", R"("trimmed")"));
  REQUIRE(meta);
  const Locations written = publish(*meta, {1});
  start_write(*meta, {2});
  const auto trim = [&](const Json& strategy) {
    return code_of(api.post("trimCache", {{"instance_id", "trimmed"}, {"strategy", strategy}}));
  };
  CHECK(trim("TS_UNSPECIFIED") == "INVALID_ARGUMENT");
  CHECK(trim("TS_REMOVE_ALL_META") == "UNSUPPORTED");
  CHECK(trim("TS_TIMESTAMP") == "UNSUPPORTED");
  CHECK(trim(3) == "UNSUPPORTED");
  CHECK(prefix_of(*meta, {1}) == written);
  CHECK(trim("TS_REMOVE_ALL_CACHE") == "OK");
  CHECK(prefix_of(*meta, {1}).empty());
  CHECK(start_write(*meta, {1, 2}).locations.size() == 2);
}

TEST_CASE("the instance is checked before the fields") {
  const Api api;
  for (const char* method : {"getCacheLocation", "getCacheMeta", "startWriteCache",
                             "finishWriteCache", "removeCache", "trimCache"}) {
    INFO(method);
    CHECK(code_of(api.post(method, Json::object())) == "INSTANCE_NOT_EXIST");
    CHECK(code_of(api.call(method, R"("instance_id": "other")")) == "INSTANCE_NOT_EXIST");
    CHECK(code_of(api.call(method, R"("query_type": 2)")) == "INVALID_ARGUMENT");
  }
  CHECK(code_of(api.post("getInstanceInfo", Json::object())) == "INVALID_ARGUMENT");
  CHECK(code_of(api.call("getInstanceInfo", R"("instance_id": "other")")) == "INSTANCE_NOT_EXIST");
  CHECK(code_of(api.call("finishWriteCache", R"("write_session_id": "a")")) == "INVALID_ARGUMENT");

  for (
      const auto& row : std::vector<std::pair<std::string, std::string>>{
          {R"({"instance_group": null})", "INVALID_ARGUMENT"},
          {R"({"instance_id": ""})", "INVALID_ARGUMENT"},
          {R"({"model_deployment": {"model_name": ""}})", "INVALID_ARGUMENT"},
          {R"({"model_deployment": {"dtype": null}})", "INVALID_ARGUMENT"},
          {R"({"location_spec_infos": []})", "INVALID_ARGUMENT"},
          {R"({"location_spec_infos": [{"size": 8}]})", "INVALID_ARGUMENT"},
          {R"({"location_spec_infos": [{"name": "tp0", "size": 32}, {"name": "tp1", "size": 64}]})",
           "DUPLICATE_ENTITY"}}) {
    INFO(row.first);
    Json request = registration;
    request.merge_patch(Json::parse(row.first));
    CHECK(code_of(api.post("registerInstance", request)) == row.second);
  }
}

TEST_CASE("a request that cannot be served gets an HTTP error, and the server goes on") {
  const Api api;
  const std::string path = "/api/getCacheLocation";
  std::string objects;
  for (int level = 0; level < 100'000; ++level) objects += R"({"a":)";
  for (const std::string& body :
       Strings{"{", "not json", "[]", R"({"block_keys": ["x"]})", R"({"instance_id": {}})",
               R"({"block_keys": ["9223372036854775808"]})", "{\"instance_id\": \"\xff\"}",
               R"({"a":)" + std::string(100'000, '[') + std::string(100'000, ']') + "}",
               objects + "1" + std::string(100'000, '}')}) {
    INFO(body.substr(0, 50));
    const Reply reply = api.send(post_text(path, body));
    CHECK(reply.status == 400);
    CHECK(reply.body == "{}");
  }
  CHECK(api.send(post_text("/api/GetCacheLocation", "{}")).status == 404);
  CHECK(api.send(post_text("/", "{}")).status == 404);
  const std::string head = path + " HTTP/1.1\r\n" + usual_headers;
  CHECK(api.send("GET " + head + "\r\n").status == 405);
  CHECK(api.send("POST " + head + "Content-Length: 1073741824\r\n\r\n").status == 413);

  const Connection kept(api.node().http());
  for (int request = 0; request < 2; ++request) {
    kept.send(post_text("/api/getInstanceInfo", R"({"instance_id": "demo"})"));
    CHECK(code_of(Json::parse(kept.receive().body)) == "OK");
  }
}

TEST_CASE("a web page cannot call the server") {
  const Rig rig(Way::http);
  const std::string own = "Host: " + rig.node().http() + "\r\n";
  for (const auto& row : std::vector<std::pair<std::string, unsigned>>{
           {own, 200},
           // What curl sends unless it is told otherwise.
           {own + "Content-Type: application/x-www-form-urlencoded\r\n", 200},
           {own + "Content-Type: application/json\r\nOrigin: http://page.invalid\r\n", 403},
           {own + "origin: null\r\n", 403},
           {own + "Content-Type: text/plain;charset=UTF-8\r\n", 403},
           {"Host: page.invalid\r\n", 403},
           {"Host: localhost.page.invalid:80\r\n", 403}}) {
    INFO(row.first);
    CHECK(status_with(rig.node(), row.first) == row.second);
  }
}

TEST_CASE("a server with a token, from a file or the environment, serves only its bearers") {
  Host host;
  Strings arguments;
  if (GENERATE(true, false)) {
    arguments = {"--http-token-file", host.program.file("token", "secret\n")};
  } else {
    host.program.add_variable("KVACTOR_HTTP_TOKEN=secret");
  }
  Node node(host.program, arguments);
  const auto status = [&](const std::string& authorization) {
    return status_with(node, usual_headers + ("Authorization: " + authorization) + "\r\n");
  };
  CHECK(status_with(node, usual_headers) == 401);
  for (const char* wrong : {"Bearer", "Bearer secre", "Bearer secrets", "Basic secret", "secret"}) {
    INFO(wrong);
    CHECK(status(wrong) == 401);
  }
  CHECK(status("Bearer secret") == 200);
  CHECK(status("Bearer secret\r\nOrigin: null") == 403);
  const Outcome stopped = node.stop(SIGTERM);
  CHECK_THAT(stopped.out + stopped.err, !says("secret"));
}

TEST_CASE("a server that waives the token goes by any name, and still refuses web pages") {
  const Rig rig(Way::http, {"--http-no-token"});
  CHECK(status_with(rig.node(), "Host: cache.invalid\r\n") == 200);
  CHECK(status_with(rig.node(), "Host: cache.invalid\r\nOrigin: null\r\n") == 403);
}

TEST_CASE("a server that lacks the token it needs ends before it listens") {
  const Host host;
  // The port is taken, so even a server that wrongly went on could not listen beyond loopback.
  const LoopbackPort taken;
  REQUIRE(listen(taken.descriptor(), 1) == 0);
  const std::string everywhere = "0.0.0.0" + taken.address().substr(taken.address().find(':'));
  for (const Strings& arguments :
       std::vector<Strings>{{"serve", "--http", everywhere},
                            {"serve", "--http", taken.address(), "--http-token-file", "absent"},
                            {"serve", "--http", taken.address(), "--http-token-file",
                             host.program.file("t", "\n")}}) {
    CAPTURE(arguments);
    const Outcome outcome = host.program.run(arguments);
    CHECK(outcome.status == 2);
    CHECK_THAT(outcome.err, says("token"));
    CHECK(outcome.out.empty());
  }
}

TEST_CASE("a node registers its connectors' instances again with a new leader") {
  const Etcd etcd;
  const Rig rig(Way::node, {"--etcd", etcd.address()});
  const Node follower(rig.program, {"--etcd", etcd.address()});
  const auto code = [&](const std::string& method) {
    const std::string request = post_text("/api/" + method, registration.dump());
    return code_of(Json::parse(round_trip(follower.http(), request).body));
  };
  REQUIRE(code("registerInstance") == "OK");
  REQUIRE(rig.node().stop(SIGTERM).status == 0);
  CHECK(eventually([&] { return code("getInstanceInfo") == "OK"; }));
}

TEST_CASE("a node that is too small for an instance's blocks says so, and pretends nothing") {
  const Rig rig(Way::node);
  Json large = registration;
  large["location_spec_infos"][0]["size"] = 100 << 20;
  large["block_keys"] = Json::array({1});
  large["strategy"] = "TS_REMOVE_ALL_CACHE";
  for (const std::string method :
       {"registerInstance", "trimCache", "removeCache", "startWriteCache"}) {
    CHECK_THAT(round_trip(rig.node().http(), post_text("/api/" + method, large.dump())).body,
               says("INTERNAL_ERROR") && says("memory.size"));
  }
}

}  // namespace
}  // namespace kvactor::test
