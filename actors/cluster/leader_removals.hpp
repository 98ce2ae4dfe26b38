#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "actors/cluster/leader_caches.hpp"
#include "actors/cluster/roster.hpp"

namespace kvactor::actors {

/// The leader's part in removals and resets: it adds each to the cache's history, records it, has
/// every node follow it, and has a node with a store write a marker for it.
class LeaderRemovals {
 public:
  /// `roster` is empty once the leader has ended.
  LeaderRemovals(ActorBase& leader, std::optional<Roster>& roster, LeaderCaches& caches,
                 std::function<std::uint64_t()> random_id)
      : leader_(leader), roster_(roster), caches_(caches), random_id_(std::move(random_id)) {}

  void remove(LeaderCache& cache, const core::cluster::Profile& caller, const pb::Remove& request,
              const Reply<pb::Removed>& answer);
  void reset(LeaderCache& cache, const core::cluster::Profile& caller, const pb::Reset& request,
             const Reply<pb::NewEpoch>& answer);
  void apply_markers(LeaderCache& cache, const pb::ApplyMarkers& request,
                     const Reply<pb::Applied>& answer);
  /// See `Recorder::write`.
  void record(const LeaderCache& cache, bool is_needed, Recorder::Written then);

 private:
  /// Is told who may have missed a step, or nothing.
  using Spread = std::function<void(std::string shortfall)>;

  void begin_epoch(LeaderCache& cache, const pb::Context& context,
                   std::function<void(pb::NewEpoch)> then);
  /// Records a step of the history, and has every node follow it.
  void spread(const LeaderCache& cache, const pb::Context& context,
              const core::cluster::History& step, bool must_record, Spread then);
  void offer_and_sync(const std::shared_ptr<Gathering>& followed, const LeaderCache& cache,
                      const Roster::Node& node, pb::Context context);

  [[nodiscard]] bool has_store() const;
  void write_marker(const Key& identity, const core::cluster::Profile& caller, core::Time limit,
                    pb::WriteMarker request, std::function<void(const pb::Applied&)> then);
  [[nodiscard]] core::Time limit_of(const pb::Context& context) const;
  [[nodiscard]] pb::Context context_until(core::Time limit) const;

  ActorBase& leader_;
  std::optional<Roster>& roster_;
  LeaderCaches& caches_;
  const std::function<std::uint64_t()> random_id_;
};

}  // namespace kvactor::actors
