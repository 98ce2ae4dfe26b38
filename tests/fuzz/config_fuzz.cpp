// Sizes, durations and configurations. An input is a letter for its kind, and then the text.

#include <sys/mman.h>
#include <unistd.h>
#include <utf8cpp/utf8.h>

#include "runtime/config/backend_table.hpp"
#include "runtime/config/layers.hpp"
#include "runtime/config/quantities.hpp"
#include "runtime/config/settings.hpp"
#include "tair/config/config.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace kvactor::fuzz {
namespace {

/// A refusal is one line, and as good UTF-8 as the text that it quotes.
bool is_taken(const Status& status, std::string_view text) {
  if (accepted(status)) return true;
  const std::string& message = status.message();
  FUZZ_CHECK_WITH(status.code() == Code::invalid_config, message);
  FUZZ_CHECK_WITH(std::ranges::none_of(message, [](unsigned char each) { return each < ' '; }),
                  message);
  FUZZ_CHECK_WITH(utf8::is_valid(message) || !utf8::is_valid(text), message);
  return false;
}

template <class T>
bool gives(const Result<T>& result, const T& value) {
  return result.ok() && *result == value;
}

void check_quantities(std::string_view text) {
  using namespace config;
  if (const auto size = parse_size(text); is_taken(size, text)) {
    FUZZ_CHECK(gives(parse_size(format_size(*size)), *size));
  }
  if (const auto duration = parse_duration(text); is_taken(duration, text)) {
    FUZZ_CHECK(gives(parse_duration(format_duration(*duration)), *duration));
  }
  if (const auto count = parse_count(text); is_taken(count, text)) {
    FUZZ_CHECK(gives(parse_size(text), *count));
    const std::string digits = std::to_string(*count);
    FUZZ_CHECK(gives(parse_count(digits + "000e-3"), *count));
    const auto size = parse_size(digits + ".5KiB");
    FUZZ_CHECK(*count <= UINT64_MAX / 1024 ? gives(size, *count * 1024 + 512) : !size.ok());
  }
}

/// What was accepted can be printed in either format, reads back the same, and can be used.
void check_layer(Result<Config> layer, std::string_view text) {
  if (!is_taken(layer, text)) return;
  const Result<std::string> json = layer->to_json();
  const Result<std::string> toml = layer->to_toml();
  FUZZ_CHECK_WITH(json.ok() && toml.ok(), json.message());
  const Result<Config> from_json = Config::from_json(*json);
  // Secrets are the exception.
  if (from_json.message().find("printed without its secrets") != std::string::npos) return;
  FUZZ_CHECK_WITH(from_json.ok() && gives(from_json->to_toml(), *toml),
                  *json + from_json.message());
  const Result<Config> from_toml = Config::from_toml(*toml);
  FUZZ_CHECK_WITH(from_toml.ok() && gives(from_toml->to_json(), *json),
                  *toml + from_toml.message());

  layer->standalone = true;
  const auto settings = config::resolve(*layer);
  if (!is_taken(settings, text)) return;
  FUZZ_CHECK(config::posix_parameters(settings->backends).kernel_queue_size > 0);
  FUZZ_CHECK(config::direct_settings(settings->backends).has_value() ==
             (settings->backends.enabled("GDS") || settings->backends.enabled("GDS_MT")));
}

Result<Config> from_file(std::string_view text) {
  static const int file = memfd_create("config", MFD_CLOEXEC);
  FUZZ_CHECK(ftruncate(file, 0) == 0 &&
             pwrite(file, text.data(), text.size(), 0) == std::ssize(text));
  std::vector<std::string> warnings;
  Config layer;
  Status status = config::read_file("/proc/self/fd/" + std::to_string(file), layer, warnings);
  return {std::move(status), std::move(layer)};
}

/// A NAME=VALUE on each line.
Result<Config> from_variables(Input lines) {
  config::Variables variables;
  while (!lines.empty()) {
    Input line(lines.take_until("\n"));
    const std::string name = "KVACTOR_" + std::string(line.take_until("="));
    variables.emplace(name, line.rest());
  }
  std::vector<std::string> warnings;
  Config layer;
  Status status = config::read_variables(variables, layer, warnings);
  return {std::move(status), std::move(layer)};
}

void check_tair_client(const std::string& json) {
  const auto client = tair::ClientConfig::parse(json);
  if (!is_taken(client, json)) return;
  FUZZ_CHECK(!client->registration.instance_id().empty());
  FUZZ_CHECK(client->registration.block_tokens() > 0 && !client->registration.specs().empty());
  for (const auto& spec : client->registration.specs()) FUZZ_CHECK(spec.size_bytes() > 0);
  FUZZ_CHECK(client->call_timeout >= Duration() && client->connection_timeout >= Duration());
  FUZZ_CHECK(!client->sdk || (client->sdk->lanes > 0 && client->sdk->queue_size > 0));
}

void check_tair_storages(const std::string& json) {
  const auto storages = tair::parse_storage_configs(json);
  if (!is_taken(storages, json)) return;
  FUZZ_CHECK(!storages->empty());
  for (const tair::StorageConfig& storage : *storages) {
    if (!storage.destination) continue;
    const tair::Destination& given = *storage.destination;
    const auto again = tair::parse_storage_configs(tair::print_storage_configs(given, ""));
    FUZZ_CHECK_WITH(again.ok() && again->front().destination, again.message());
    const tair::Destination& read = *again->front().destination;
    FUZZ_CHECK(read.addresses == given.addresses && read.cluster == given.cluster &&
               read.etcd == given.etcd);
  }
}

}  // namespace

std::vector<std::string> seeds() {
  return {
      "q1.5 GiB",
      "q1_000e-2ms",
      "q18446744073709551615",
      "t[memory]\nsize = '8GiB' # all\nmax_blocks = 0x10\npolicy = \"LRU\"\n[copy]\nlanes = 2.0",
      "tdisk = {path = \"\"\"a\\\n  \\u00e9\"\"\", size = 1e9}\ntimeouts.load = '''2s'''",
      "t[cluster]\netcd = ['[::1]:2379', 'a:1']\nwithout_leader = 'start'\nstaging = '1M'",
      "t[backends.GDS]\nthreads = 4\nbuffer_size = '1M'\n[backends.posix]\nuse_uring = false",
      "f[nixl.backends.UCX]\nengine_config = 'TLS=rc,tcp'\n[tokio]\nat = 1979-05-27T07:32:00.5Z",
      "t[store]\nurl = 's3://kv/a//b/'\nendpoint = 'http://[::1]:9000/'\nregion = 'eu-west-1'",
      "tstore.url = 'file:///a/./b'\nbackends.OBJ = {bucket = 'kv', endpoint_override = 'a:1'}",
      "f[[a.b]]\nc = [inf, -1.5e-3, 0b11, 0o7, 07:32:00, {}]",
      R"(f{"cache": {"host": {"cache_size_gb": 4}}, "nixl": {"backends": {"GDS_MT": {}}}})",
      R"(j{"limits": {"queued_bytes": 1e9, "queued_operations": null}, "backends": ["ucx"]})",
      R"(j{"cluster": {"name": "\u00e9", "listen": "0.0.0.0:0", "leader": "a:1"}})",
      "vMEMORY_SIZE=8G\nTIMEOUTS_PEER=1min\nCLUSTER_ETCD=a:1,b:2\nBACKENDS=UCX,POSIX",
      R"(vBACKENDS={"POSIX": {"kernel_queue_size": 8}})",
      R"(c{"instance_group": "g", "instance_id": "i", "block_size": 16, "address": ["a:1"],
          "location_spec_infos": {"tp0": 64}, "location_spec_groups": {"all": ["tp0"]},
          "model_deployment": {"model_name": "m", "dtype": "d", "use_mla": true, "tp_size": 1},
          "meta_channel_config": {"retry_time": 3, "call_timeout": 100},
          "sdk_config": {"thread_num": 2, "timeout_config": {"get_timeout_ms": 5}}})",
      "s" + tair::print_storage_configs({{"a:1"}, "prod", {{"b:2"}}}, ""),
      "s" + tair::print_storage_configs({}, "/blocks/"),
  };
}

void run(std::string_view input) {
  Input rest(input);
  const char kind = rest.take<char>();
  const std::string_view text = rest.rest();
  if (kind == 'q') check_quantities(text);
  if (kind == 't') check_layer(Config::from_toml(text), text);
  if (kind == 'j') check_layer(Config::from_json(text), text);
  if (kind == 'f') check_layer(from_file(text), text);
  if (kind == 'v') check_layer(from_variables(rest), text);
  if (kind == 'c') check_tair_client(std::string(text));
  if (kind == 's') check_tair_storages(std::string(text));
}

}  // namespace kvactor::fuzz
