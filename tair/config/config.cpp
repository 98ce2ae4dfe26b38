#include "tair/config/config.hpp"

#include <algorithm>
#include <map>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "runtime/config/document.hpp"
#include "runtime/config/kinds.hpp"
#include "runtime/config/text.hpp"
#include "tair/config/json_reader.hpp"
#include "tair/model/uri.hpp"

namespace kvactor::tair {
namespace {

using std::chrono::milliseconds;

constexpr std::int64_t max_retry_time = 100;

std::int32_t int32_of(const JsonReader& value) {
  return static_cast<std::int32_t>(value.number(INT32_MIN, INT32_MAX));
}

pb::Deployment read_deployment(const JsonReader& model) {
  pb::Deployment deployment;
  deployment.set_model_name(model["model_name"].text());
  deployment.set_dtype(model["dtype"].text());
  deployment.set_use_mla(model["use_mla"].flag());
  deployment.set_tp_size(int32_of(model["tp_size"]));
  deployment.set_dp_size(int32_of(model["dp_size"]));
  deployment.set_pp_size(int32_of(model["pp_size"]));
  deployment.set_lora_name(model["lora_name"].text());
  deployment.set_extra(model["extra"].text());
  deployment.set_user_data(model["user_data"].text());
  return deployment;
}

pb::Registration read_registration(const JsonReader& root) {
  pb::Registration registration;
  registration.set_instance_group(root["instance_group"].required().text());
  registration.set_instance_id(root["instance_id"].required().text());
  registration.set_block_tokens(
      static_cast<std::int32_t>(root["block_size"].required().number(1, INT32_MAX)));
  *registration.mutable_deployment() = read_deployment(root["model_deployment"]);

  std::map<std::string, std::int64_t> specs;
  for (const JsonReader& spec : root["location_spec_infos"].required().members()) {
    specs[spec.key()] = spec.number(1, INT64_MAX);
  }
  for (const auto& [name, size_bytes] : specs) {
    pb::Registration::Spec& spec = *registration.add_specs();
    spec.set_name(name);
    spec.set_size_bytes(size_bytes);
  }
  for (const JsonReader& given : root["location_spec_groups"].members()) {
    pb::Registration::Group& group = *registration.add_groups();
    group.set_name(given.key());
    for (const std::string& name : given.texts()) {
      if (!specs.contains(name)) {
        given.fail(fmt::format("names {}, which is no location spec", config::excerpt(name)));
      }
      group.add_specs(name);
    }
  }
  return registration;
}

std::vector<std::string> read_addresses(const JsonReader& list) {
  std::vector<std::string> addresses = list.texts();
  if (Destination{addresses}.is_embedded()) return addresses;
  for (std::string& address : addresses) {
    Result<std::string> checked = config::Address::parse(address);
    if (!checked) {
      list.fail(fmt::format(R"(must be ["embedded"] or addresses: {})", checked.message()));
    }
    address = std::move(*checked);
  }
  return addresses;
}

SdkConfig read_sdk(const JsonReader& given) {
  const auto count = [&](std::string_view key, std::size_t if_absent) {
    return static_cast<std::size_t>(
        given[key].number(1, INT64_MAX, static_cast<std::int64_t>(if_absent)));
  };
  const auto timeout = [&](std::string_view key, Duration if_absent) {
    return milliseconds(
        given["timeout_config"][key].number(1, INT32_MAX, if_absent / milliseconds(1)));
  };
  // No storage that kvactor has takes anything from them.
  (void)given["sdk_backend_configs"].items();
  const SdkConfig defaults;
  return {count("thread_num", defaults.lanes), count("queue_size", defaults.queue_size),
          timeout("put_timeout_ms", defaults.save_timeout),
          timeout("get_timeout_ms", defaults.load_timeout)};
}

StorageConfig read_storage(const JsonReader& given) {
  StorageConfig storage{given["global_unique_name"].required().text(), std::nullopt};
  given["is_available"].flag();
  const JsonReader spec = given["storage_spec"];
  const std::string type = given["type"].required().text();
  if (type == "file") {
    spec["root_path"].text();
    int32_of(spec["key_count_per_file"]);
  } else if (type == "kvactor") {
    Destination& destination = storage.destination.emplace();
    destination.addresses = read_addresses(spec["address"]);
    if (spec["cluster"].is_given()) destination.cluster = spec["cluster"].text();
    if (spec["etcd"].is_given()) destination.etcd = spec["etcd"].texts();
    if (destination.addresses.empty() && !destination.etcd && !destination.cluster) {
      spec.fail("has no address: start the node with --name, or with --listen and a port");
    }
  } else {
    given["type"].fail(fmt::format(R"(is {}, but kvactor has only "kvactor" and "file" storages)",
                                   config::excerpt(type)));
  }
  return storage;
}

}  // namespace

Result<ClientConfig> ClientConfig::parse(const std::string& json) {
  const Result<config::Node> document = config::parse_json(json, "config");
  if (!document) return document.status();
  Status failure;
  const JsonReader root(&*document, "config", failure);

  ClientConfig config;
  config.registration = read_registration(root);
  config.destination.addresses = read_addresses(root["address"]);
  const JsonReader channel = root["meta_channel_config"];
  config.connection_timeout =
      milliseconds(channel["connection_timeout"].number(0, UINT32_MAX, 1000));
  const std::int64_t attempts = channel["retry_time"].number(0, UINT32_MAX, 3);
  config.call_timeout = milliseconds(channel["call_timeout"].number(0, UINT32_MAX, 100)) *
                        std::clamp<std::int64_t>(attempts, 1, max_retry_time);
  if (root["sdk_config"].is_given()) config.sdk = read_sdk(root["sdk_config"]);
  return {std::move(failure), std::move(config)};
}

Result<std::vector<StorageConfig>> parse_storage_configs(const std::string& json) {
  if (json.empty()) {
    return config::invalid("storage_configs is empty: pass on a scheduler's GetStorageConfig()");
  }
  const Result<config::Node> document = config::parse_json(json, "storage_configs");
  if (!document) return document.status();
  Status failure;
  const JsonReader root(&*document, "storage_configs", failure);
  std::vector<StorageConfig> storages;
  for (const JsonReader& storage : root.required().items()) {
    storages.push_back(read_storage(storage));
  }
  return {std::move(failure), std::move(storages)};
}

std::string print_storage_configs(const Destination& destination, const std::string& file_root) {
  using Json = nlohmann::ordered_json;
  const bool is_file = !file_root.empty();
  Json spec{{"root_path", file_root}, {"key_count_per_file", 1}};
  if (!is_file) {
    spec = Json::object();
    if (!destination.addresses.empty()) spec["address"] = destination.addresses;
    if (destination.cluster) spec["cluster"] = *destination.cluster;
    if (destination.etcd) spec["etcd"] = *destination.etcd;
  }
  const Json storage{{"type", is_file ? "file" : "kvactor"},
                     {"is_available", true},
                     {"global_unique_name", is_file ? file_storage : cache_storage},
                     {"storage_spec", std::move(spec)}};
  return Json::array({storage}).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace kvactor::tair
