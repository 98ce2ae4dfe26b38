#include "runtime/links/record_devices.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "backends/election/etcd.hpp"
#include "backends/election/folder_records.hpp"
#include "backends/file/posix_folder.hpp"
#include "backends/file/small_files.hpp"

namespace kvactor::detail {
namespace {

namespace net = backends::net;

/// The vLLM connector gives each start of an engine a cluster of its own, with such a name.
constexpr std::string_view one_run_prefix = "one-run-";

/// For a cluster that never starts again, whose records would only pile up.
class NoRecords final : public core::cluster::Records {
 public:
  Result<std::string> read(const std::string& /*name*/) override { return std::string(); }
  Status write(const std::string& /*name*/, const std::string& /*bytes*/) override { return {}; }
};

/// Nodes meet in /tmp unless a folder is named, but a reboot may empty that.
net::HostFolder durable_folder(const config::Settings::Cluster& cluster) {
  if (!cluster.folder) {
    net::HostFolder folder(fmt::format("/var/tmp/kvactor-{}", geteuid()));
    // A lack of descriptors is temporary, and is no reason to switch to another folder.
    const Code code = folder.open().code();
    if (code == Code::ok || code == Code::out_of_resources) return folder;
  }
  return net::HostFolder(cluster.folder);
}

}  // namespace

bool keeps_records(const config::Settings::Cluster& cluster) {
  return cluster.is_set() && !cluster.name.value_or("").starts_with(one_run_prefix);
}

Result<core::cluster::RecordDevices> open_records(const config::Settings& settings,
                                                  core::cluster::NodeId node) {
  const config::Settings::Cluster& cluster = settings.cluster;
  const std::string name = cluster.name.value_or("default");
  if (!keeps_records(cluster)) {
    return core::cluster::RecordDevices{.cluster = std::make_shared<NoRecords>()};
  }
  core::cluster::RecordDevices devices;
  if (cluster.etcd) {
    auto records = backends::make_etcd_records({.endpoints = *cluster.etcd,
                                                .credential = cluster.etcd_credential,
                                                .cluster = name,
                                                .lease = settings.timeouts.peer,
                                                .candidacy = nullptr});
    if (!records) return records.status();
    devices.cluster = *std::move(records);
  } else {
    // Clusters with a fixed leader often have no name, and one host may lead several.
    const std::optional<std::string>& address = cluster.leader ? cluster.leader : cluster.listen;
    // This must differ from `name`, which a disk's records use, since both may be in one folder.
    const std::string which =
        address ? fmt::format("{}:{}", name, net::port_of(*address)) : name + ':';
    devices.cluster =
        net::make_host_records(durable_folder(cluster), net::cluster_prefix(which), node);
    devices.keeps_removed_keys = true;
  }
  for (const std::string& listed : settings.disk.paths) {
    const Result<std::string> path = backends::locate_folder(listed);
    if (!path) return path.status();
    devices.disks.push_back(
        {net::make_disk_records(*path, net::cluster_prefix(name)), net::host_name() + ':' + *path});
  }
  return devices;
}

}  // namespace kvactor::detail
