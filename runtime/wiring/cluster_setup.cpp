#include "runtime/wiring/cluster_setup.hpp"

#include <caf/actor_system.hpp>

#include "actors/links/links.hpp"
#include "backends/transport/ucx.hpp"
#include "runtime/links/blocking_actor.hpp"
#include "runtime/links/network.hpp"
#include "runtime/links/record_devices.hpp"

namespace kvactor::detail {
namespace {

/// Null unless the settings allow RDMA.
Result<std::shared_ptr<backends::Rdma>> open_rdma(const config::Settings& settings,
                                                  const actors::Member& member,
                                                  const std::shared_ptr<core::PoolMemory>& memory) {
  auto given = settings.backends.parameters("UCX");
  if (!given || !settings.cluster.has_address() || !settings.cluster.trusts_network()) {
    return {nullptr};
  }
  // Staging is never lent.
  return backends::start_rdma({(*given)["device_list"], (*given)["engine_config"],
                               settings.memory.size_bytes != 0 ? memory : nullptr, member.warn});
}

Status open_devices(caf::actor_system& system, const config::Settings& settings,
                    const actors::Member& member, const std::shared_ptr<core::PoolMemory>& memory,
                    ClusterStandIns& devices) {
  auto records = open_records(settings, member.profile.id);
  if (!records) return records.status();
  devices.records = *std::move(records);
  const auto rdma = open_rdma(settings, member, memory);
  if (!rdma) return rdma.status();
  Result<OpenNetwork> opened = open_network(system, settings, member.profile.id, memory, *rdma);
  if (!opened) return opened.status();
  if (*rdma && !(*rdma)->transports().empty()) {
    // The job lasts until the network stops, and the actor ends with it.
    BlockingActor(system, "rdma").post([running = *rdma] { running->run(); });
  }
  devices.network = std::move(opened->network);
  devices.host = opened->host;
  devices.streams = std::move(opened->streams);
  devices.rdma_obstacle = std::move(opened->rdma_obstacle);
  return {};
}

}  // namespace

Result<std::unique_ptr<ClusterActors>> ClusterActors::start(
    caf::actor_system& system, actors::Placement placement, const config::Settings& settings,
    actors::Member member, const std::shared_ptr<core::PoolMemory>& watched_memory,
    ClusterStandIns devices, actors::CacheControl control, actors::HoldRoute hold_route) {
  if (!devices.network) {
    if (Status status = open_devices(system, settings, member, watched_memory, devices); !status)
      return status;
  }
  member.profile.host = devices.host;
  member.profile.pool_bytes = settings.memory.size_bytes;
  member.profile.is_keeper = settings.cluster.is_keeper;
  member.cluster = settings.cluster.name.value_or("default");
  member.is_admin_client = settings.cluster.is_admin_client;
  member.seeks_lead = settings.cluster.seeks_lead;
  member.other_leaders = settings.cluster.other_leaders;
  member.timeout = settings.timeouts.peer;
  for (std::size_t i = 0; i < devices.records.disks.size() && i < devices.are_disks_in_use.size();
       ++i) {
    if (!devices.are_disks_in_use[i]) devices.records.disks[i].records = nullptr;
  }
  member.archive = std::make_shared<core::cluster::Archive>(std::move(devices.records),
                                                            member.random_id(), member.warn);
  member.neighbours = std::make_shared<core::shared_index::Neighbours>();
  member.leader =
      actors::spawn_leader_peer(system, member.timeout, member.profile.host, member.neighbours);
  member.worker = actors::spawn_cluster_worker(system, placement, "cluster_worker", member.archive,
                                               std::move(control));
  member.disks = member.archive->own_disks();
  while (member.disk_recorders.size() < member.archive->own_disks().size()) {
    member.disk_recorders.push_back(
        actors::spawn_cluster_worker(system, placement, "disk_recorder", member.archive, {}));
  }
  member.unmapper = actors::spawn_worker(system, placement, "unmapper");
  member.busy = watched_memory;
  member.pools = std::make_shared<core::cluster::KnownPools>();
  member.streams = std::move(devices.streams);
  if (member.streams) {
    member.links = actors::spawn_link_pool(
        system, {member.streams, member.copier, member.counters, member.memory, member.storage,
                 member.timeout, member.warn, member.profile.host});
  }

  auto started = std::make_unique<ClusterActors>();
  started->rdma_obstacle = std::move(devices.rdma_obstacle);
  started->member = std::make_shared<const actors::Member>(std::move(member));
  started->lender = actors::spawn_lender(system, started->member);
  started->grantor = actors::spawn_grantor(system, started->member);
  if (started->member->has_pool()) {
    started->donor = actors::spawn_donor(system, started->member);
    started->adopter = actors::spawn_adopter(system, started->member, std::move(hold_route));
  }
  started->membership =
      actors::spawn_membership(system, started->member, std::move(devices.network), started->lender,
                               started->grantor, started->donor, started->adopter);
  return started;
}

void ClusterActors::probe_links(std::function<void(std::vector<LinkProbe>)> then) const {
  struct Gathered {
    std::mutex mutex;
    std::vector<LinkProbe> probes;
  };
  const auto nodes = member->pools->all(std::chrono::steady_clock::now());
  if (nodes.empty()) return then({});
  const auto gathered = std::make_shared<Gathered>();
  for (const core::cluster::Profile& node : nodes) {
    actors::ask(
        member->links, messages::Probe{node},
        [gathered, count = nodes.size(), then](const messages::Probed& probed) {
          const std::lock_guard lock(gathered->mutex);
          gathered->probes.push_back({{probed.code, probed.cause}, probed.path, probed.address});
          if (gathered->probes.size() == count) then(std::move(gathered->probes));
        });
  }
}

ClusterActors::~ClusterActors() {
  if (!member) return;

  // The membership actor ends the unmapper.
  actors::tell_to_exit(membership);
  actors::tell_to_exit(lender);
  actors::tell_to_exit(grantor);
  if (donor) actors::tell_to_exit(donor);
  if (adopter) actors::tell_to_exit(adopter);
  actors::tell_to_exit(member->leader);
  actors::tell_to_exit(member->worker);
  for (const auto& recorder : member->disk_recorders) actors::tell_to_exit(recorder);
  if (member->links) actors::tell_to_exit(member->links);
}

}  // namespace kvactor::detail
