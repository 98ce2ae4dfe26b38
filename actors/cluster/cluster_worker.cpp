#include "actors/base/actor.hpp"
#include "actors/cluster/member.hpp"

namespace kvactor::actors {
namespace {

/// Makes a cluster's blocking calls on a thread of its own, in the order of their requests.
class ClusterWorker final : public Actor<messages::ClusterWorkerActor> {
 public:
  ClusterWorker(caf::actor_config& config, const char* name,
                std::shared_ptr<core::cluster::Archive> archive, CacheControl control)
      : Actor(config, name), archive_(std::move(archive)), control_(std::move(control)) {}

  messages::UpdatedDisks on(messages::UpdateDisks& request) {
    messages::UpdatedDisks updated{{}, std::move(request.disks)};
    updated.status = archive_->update(updated.disks, [&](core::cluster::DiskList& disks) {
      if (request.place_to_forget) {
        updated.refusal = disks.forget(*request.place_to_forget, request.present);
      } else {
        disks.admit(request.present);
      }
    });
    return updated;
  }

  void on(const messages::CopyDisks& order) { archive_->copy_to_disk(order.index, order.disks); }

  messages::UpdatePools::Reply on(messages::UpdatePools& request) {
    return archive_->update_pools(std::move(request.pools), request.keeps_recorded,
                                  request.still_leads);
  }

  messages::ReadHistory::Reply on(const messages::ReadHistory& request) {
    return archive_->read_history(request.cache, request.parts);
  }

  messages::WriteHistory::Reply on(const messages::WriteHistory& request) {
    return archive_->write_history(request.cache, request.parts, *request.history);
  }

  static Status on(messages::Barrier) { return {}; }

  void on(const messages::OpenCache& order) const {
    control_.open(order.identity, order.part_bytes, order.spec_text,
                  [order](std::optional<pb::OfferReply> verdict) {
                    tell(order.requester,
                         messages::CacheOpened{order.identity, order.part_bytes, order.spec_text,
                                               std::move(verdict)});
                  });
  }

  void on(const messages::CloseCache& order) const { control_.close(order.identity); }

 private:
  void on_exit() override {
    archive_ = nullptr;
    control_ = {};
  }

  std::shared_ptr<core::cluster::Archive> archive_;
  CacheControl control_;
};

}  // namespace

messages::ClusterWorkerActor spawn_cluster_worker(caf::actor_system& system, Placement placement,
                                                  const char* name,
                                                  std::shared_ptr<core::cluster::Archive> archive,
                                                  CacheControl control) {
  return spawn<ClusterWorker>(system, placement, name, std::move(archive), std::move(control));
}

}  // namespace kvactor::actors
