#include <string>

#include "runtime/config/backend_table.hpp"
#include "tests/runtime/config/scratch.hpp"

namespace kvactor::test {
namespace {

Result<config::Settings> with_store(Config::Store store) {
  return config::resolve({.standalone = true, .store = std::move(store)});
}

}  // namespace

TEST_CASE("equal stores have equal URLs") {
  const auto [typed, kept] = GENERATE(table<std::string, std::string>({
      {"s3://kv", "s3://kv"},
      {" S3://kv/ ", "s3://kv"},
      {"s3://kv//a b/./é/", "s3://kv/a b/é"},
      {"file:///mnt/kv/", "file:///mnt/kv"},
      {"file://localhost/mnt//kv", "file:///mnt/kv"},
      {"/mnt/./kv", "file:///mnt/kv"},
  }));
  CHECK(value_of(with_store({.url = typed})).store.url == kept);
  CHECK(value_of(with_store({.url = kept})).store.url == kept);
}

TEST_CASE("a bad setting of the store is refused with its cause") {
  const auto [url, cause] = GENERATE(table<std::string, std::string>({
      {"kv/prefix", "s3://BUCKET/PREFIX"},
      {"gs://kv", "s3://BUCKET/PREFIX"},
      {"https://kv.example.com", "store.endpoint"},
      {"s3://localhost:9000/kv", "store.endpoint"},
      {"s3:///prefix", "bucket's name"},
      {"s3://kv/a/../b", ".."},
      {"s3://kv/a?region=x", "store.region"},
      {"s3://kv/a /", "space"},
      {"s3://kv/$USER", "variable"},
      {"file://host/kv", "ambiguous"},
      {"file:///", "root"},
  }));
  check_refused(with_store({.url = url}), {"store.url", cause});
  check_refused(with_store({.size = 1_GiB}), {"without store.url"});
  check_refused(with_store({.url = "s3://kv", .size = 200}), {"store.size", "1MiB"});
  check_refused(with_store({.url = "s3://kv", .endpoint = "http://h/kv"}), {"store.endpoint"});
  check_refused(with_store({.url = "s3://kv", .endpoint = "h:70000"}), {"store.endpoint", "port"});
  check_refused(with_store({.url = "s3://kv", .region = "a.b/c"}), {"store.region"});
}

TEST_CASE("the store is set by variables, and ignored without a pool") {
  const Scratch scratch;
  scratch.set("KVACTOR_STORE_URL", "s3://kv/a");
  scratch.set("KVACTOR_STORE_SIZE", "2 GB");
  scratch.set("KVACTOR_STORE_ENDPOINT", "S3.Example.com:443/");
  const config::Settings::Store store = value_of(config::resolve({})).store;
  CHECK(store.url == "s3://kv/a");
  CHECK(store.size_bytes == 2_GiB);
  CHECK(store.endpoint == "https://s3.example.com");
  CHECK_FALSE(value_of(config::resolve({.memory = {.size = 0}})).store.url);
}

TEST_CASE("the OBJ table sets what the store table leaves unset") {
  const Scratch scratch;
  const std::string file = scratch.write(R"([nixl.backends.OBJ]
bucket = "kv"
endpoint_override = "127.0.0.1:9000"
scheme = "http"
region = "eu-west-1"
session_token = ""
use_virtual_addressing = false
)");
  const config::Settings alone = value_of(config::resolve({.file = file}));
  CHECK(alone.store.url == "s3://kv");
  CHECK(alone.store.endpoint == "http://127.0.0.1:9000");
  CHECK(alone.store.region == "eu-west-1");
  CHECK(alone.warnings.empty());
  CHECK(config::obj_parameters(alone.backends).uses_virtual_addressing == false);

  const config::Settings both =
      value_of(config::resolve({.file = file, .store = {.url = "s3://other", .region = "x"}}));
  CHECK(both.store.url == "s3://other");
  CHECK(both.store.region == "x");
  CHECK_THAT(both.warnings.at(0), says("bucket is not used"));
  check_refused(scratch.resolve_file("[backends.OBJ]\naccess_key = 'a'"), {"secret_key"});
}

TEST_CASE("a secret stays in the effective configuration, and is never printed") {
  const Scratch scratch;
  const Config given{.backends = Backends::none().add("OBJ", {{"bucket", "kv"},
                                                              {"access_key", "hush1"},
                                                              {"secret_key", "hush2"},
                                                              {"SecretAccessKey", "hush3"}})};
  const Config whole = value_of(given.effective());
  CHECK(config::obj_parameters(value_of(config::resolve(whole)).backends).secret_key == "hush2");
  CHECK_THAT(value_of(whole.to_json()), !says("hush"));
  CHECK_THAT(value_of(whole.to_toml()), !says("hush"));
  check_refused(Config::from_toml(value_of(whole.to_toml())), {"printed without its secrets"});
}

TEST_CASE("no error quotes a secret") {
  const Scratch scratch;
  const std::string text = GENERATE(
      "[backends.OBJ]\nsecret_key = hush/hush", "[backends.OBJ]\nsecret_key = \"hush",
      "[backends.OBJ]\nsecret_key hush", "[backends.OBJ]\nsession_token = \"hush\\u0007\"",
      "[backends.OBJ]\nsecret_key = 'hush'\nsecret_key = 'hush'",
      "backends = {OBJ = {bucket = kv, secret_key = 'hush'}}", "backends.OBJ = 'secret_key=hush'",
      "[backends.OBJ]\nendpoint_override = 'me:hush@host'", "store.url = 's3://me:hush/hush@kv'",
      "store.url = s3://me:hush@kv", "store.url = 'file://me:hush@host/kv'",
      "store.endpoint = 'https://me:hush@host'", "disk.path = 's3://me:hush@kv'",
      R"({"backends": {"OBJ": {"secret_key": "hush}}})");
  CAPTURE(text);
  const Status status = scratch.resolve_file(text);
  CHECK(status.code() == Code::invalid_config);
  CHECK_THAT(status.message(), !says("hush"));
}

}  // namespace kvactor::test
