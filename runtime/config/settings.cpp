#include "runtime/config/settings.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include <sched.h>

#include "core/pool/geometry.hpp"
#include "runtime/config/backend_table.hpp"
#include "runtime/config/fields.hpp"
#include "runtime/config/layers.hpp"
#include "runtime/config/quantities.hpp"
#include "runtime/config/text.hpp"

namespace kvactor::config {
namespace {

// Keys that depend on each other may come from different layers.
Status check_together(const Settings& settings) {
  const auto& backends = settings.backends;
  const auto& cluster = settings.cluster;
  if (const std::uint64_t size_bytes = settings.memory.size_bytes;
      size_bytes != 0 && core::Geometry(size_bytes).data_bytes() == 0) {
    return invalid("memory.size: a pool of {} bytes has room for no block: {}", size_bytes,
                   unit_hint(size_bytes));
  }
  if (settings.disk.size_bytes && !settings.disk.is_set()) {
    return invalid("disk.size is set, but disk.path is not");
  }
  if (settings.disk.is_set() && settings.memory.size_bytes == 0) {
    return invalid(
        "the disk tier (disk.path) reads and writes through the pool, but memory.size is 0");
  }
  if (cluster.leader && cluster.etcd) {
    return invalid("cluster.leader and cluster.etcd both choose the leader: set only one");
  }
  if (cluster.etcd_credential && !cluster.etcd) {
    return invalid("cluster.etcd_credential is set, but cluster.etcd is not");
  }
  if (cluster.leader && cluster.leader->ends_with(":0")) {
    return invalid("cluster.leader needs the port that the leader listens on, and not 0");
  }
  if (!cluster.is_set() &&
      (cluster.credential || cluster.folder || cluster.without_leader || cluster.staging_bytes)) {
    return invalid("the cluster table has no effect without cluster.name, listen, leader or etcd");
  }
  if (settings.disk.is_set() && !backends.enabled("POSIX") && !backends.enabled("GDS") &&
      !backends.enabled("GDS_MT")) {
    return invalid(
        "the disk tier (disk.path) needs the POSIX backend, which the backend table leaves "
        "disabled: add [backends.POSIX]");
  }
  return {};
}

// Fills `settings.store` from the OBJ table and the defaults.
Status complete_store(Settings& settings) {
  Settings::Store& store = settings.store;
  // One file or environment often serves both a keeper and the engines that store on it.
  if (settings.memory.size_bytes == 0) {
    store = {};
    return {};
  }
  const ObjParameters obj = obj_parameters(settings.backends);
  if (obj.access_key.empty() != obj.secret_key.empty() ||
      (obj.access_key.empty() && !obj.session_token.empty())) {
    return invalid("backends.OBJ needs both access_key and secret_key, or no key and no token");
  }
  if (!store.url) store.url = obj.url;
  if (!store.url) {
    if (store.size_bytes || store.endpoint || store.region) {
      return invalid("the store table has no effect without store.url");
    }
    if (settings.backends.enabled("OBJ")) {
      settings.warnings.emplace_back("backends.OBJ has no effect without a bucket or store.url");
    }
    return {};
  }
  if (obj.url && !(*store.url + "/").starts_with(*obj.url + "/")) {
    settings.warnings.push_back(
        fmt::format("backends.OBJ.bucket is not used, since store.url is {}", *store.url));
  }
  if (store.url->starts_with("s3:")) {
    if (!store.endpoint) store.endpoint = obj.endpoint;
    if (!store.region) store.region = obj.region;
  } else if (store.endpoint || store.region) {
    settings.warnings.emplace_back("store.endpoint and store.region have no effect on a folder");
  }
  return {};
}

// These sizes work, but hardly anybody means them.
void warn_of_tiny_sizes(Settings& settings) {
  const auto warn = [&](std::string_view key, std::uint64_t size_bytes) {
    if (size_bytes == 0 || size_bytes >= 1_MiB) return;
    settings.warnings.push_back(
        fmt::format("{} is only {} bytes: {}", key, size_bytes, unit_hint(size_bytes)));
  };
  // A user who sets `memory.max_blocks` has computed the pool's size from it.
  if (!settings.memory.max_blocks) warn("memory.size", settings.memory.size_bytes);
  warn("limits.queued_bytes", settings.limits.queued_bytes);
}

void warn_of_idle_ucx(Settings& settings) {
  if (!settings.cluster.has_address() || settings.cluster.network) return;
  const auto parameters = settings.backends.parameters("UCX").value_or(Backends::Parameters());
  if (!parameters.contains("device_list") && !parameters.contains("engine_config")) return;
  settings.warnings.emplace_back(
      "backends.UCX has parameters, but blocks go over TLS and not over UCX: set cluster.network "
      "to \"trusted\" for RDMA, or to \"untrusted\" to keep TLS");
}

}  // namespace

std::uint32_t default_lanes() {
  // The call fails unless the mask has room for every CPU that the kernel could have.
  std::array<cpu_set_t, 8> cpus{};
  if (sched_getaffinity(0, sizeof cpus, cpus.data()) != 0) return 1;
  return static_cast<std::uint32_t>(std::clamp(CPU_COUNT_S(sizeof cpus, cpus.data()), 1, 4));
}

Result<Settings> resolve(const Config& config, Settings defaults) {
  if (config.standalone && config.file) {
    return invalid("a standalone configuration reads no file, but this one names one");
  }
  Settings settings = std::move(defaults);
  settings.copy.lanes = default_lanes();
  const auto variables = config.standalone ? Variables() : current_variables();

  // Each layer is read into the same `Config`, over what the layers before it have set.
  Config merged;
  Status status;
  if (config.file) {
    status = read_file(*config.file, merged, settings.warnings);
  } else if (const auto named = variables.find("KVACTOR_CONFIG"); named != variables.end()) {
    status = within(named->first, read_file(named->second, merged, settings.warnings));
  }
  if (status) status = read_variables(variables, merged, settings.warnings);
  if (status) status = read_config(config, merged);
  if (!status) return status;
  apply_config(merged, settings);

  if (status = check_together(settings); !status) return status;
  if (settings.disk.is_set() && !settings.disk.size_bytes) settings.disk.size_bytes = 16_GiB;
  if (status = complete_store(settings); !status) return status;
  warn_of_tiny_sizes(settings);
  warn_of_idle_ucx(settings);
  warn_of_unused_parameters(settings.backends, settings.warnings);
  return settings;
}

}  // namespace kvactor::config
