#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>

#include "actors/base/actor.hpp"
#include "actors/cluster/member.hpp"
#include "core/cluster/serving_pools.hpp"

namespace kvactor::actors {

/// The leader's way to the cluster's archive, whose calls block. They run on the member's worker,
/// in order, and each `then` is called afterwards in the leader's turn.
class Recorder {
 public:
  using Disks = std::vector<core::cluster::Disk>;
  using Then = std::function<void()>;

  using Written = std::function<void(const Status&)>;

  struct Hooks {
    Then disks_changed;
    /// `retry` is due in a while: a record could not be read or written, or will be outdated.
    Then wants_retry;
    /// The record of a cache has resets or removals that the leader lacks.
    std::function<void(const Key& cache, const core::cluster::History& recorded)> found_more;
    /// Gives this term's `Leadership::is_held`.
    std::function<std::function<bool()>()> check_of_lead;
  };

  Recorder(ActorBase& leader, MemberPointer member, Hooks hooks);

  [[nodiscard]] const core::cluster::DiskList& disks() const { return disks_; }
  /// Reads the cluster's list of disks, and adds those that are present.
  void update(Disks present);
  /// The same, but only if a node's copy of the list, or a disk that is present, is news.
  void learn(const core::cluster::DiskList& copy, Disks present);
  void forget(std::string place, Disks present, Written then);
  /// Why a removal may not reach every disk of the cluster. Empty if all of them are present.
  std::string shortfall(const Disks& present);

  /// Reads which pools the last leader had, and takes them to be serving for `timeouts.peer`.
  void begin_term();
  void end_term() { pools_.reset(); }
  /// Changes the list of serving pools, and records it. Outside a term, and in a cluster without
  /// links, there is no such list.
  void change_pools(absl::FunctionRef<void(core::cluster::ServingPools&)> change);
  /// How many nodes may serve other hosts without following this leader.
  [[nodiscard]] std::size_t pools_in_grace() const;

  /// If the record cannot be read, `then` gets an empty history. Writes fail until it can be.
  void read(const Key& cache, std::size_t parts, std::function<void(core::cluster::History&)> then);
  [[nodiscard]] bool is_unread(const Key& cache) const;
  /// `then` hears whether the record is as new as it has to be. Unless the history `is_needed`, it
  /// is written only to records that keep every removed key.
  void write(const Key& cache, std::size_t parts, const core::cluster::History& history,
             bool is_needed, Written then);
  /// Tries again what has failed.
  void retry(Disks present);
  /// Calls `then` once everything that was asked for before it is done.
  void after_earlier_work(Then then);

 private:
  /// A cache whose record is behind. It has one write at a time, which serves all who wait for it.
  struct Unwritten {
    std::size_t parts = 0;
    /// For the next write.
    std::optional<core::cluster::History> next{};
    std::vector<Written> waiting_for_next{};
    bool is_being_written = false;
    std::vector<Written> waiting{};
    /// How the last try ended. After a failure, callers fail at once until a write has succeeded.
    Status status{};
    bool is_unread = false;
  };

  struct Pools {
    /// When the grace periods that earlier leaders have given are over.
    core::Time inherited_until;
    core::cluster::ServingPools serving{};
    bool has_read = false;
    /// What the worker was last asked to record. Empty if the record may differ from that.
    std::optional<std::vector<core::cluster::NodeId>> sent{};
  };

  template <class Request, class Function>
  void ask_worker(Request request, Function then);
  void edit(Disks present, std::optional<std::string> place_to_forget, Written then);
  void record_pools();
  void write_next(const Key& cache);
  void written(const Key& cache, const core::cluster::History& history,
               const Result<std::optional<core::cluster::History>>& result);
  void retry_one_history();

  ActorBase& leader_;
  const MemberPointer member_;
  const Hooks hooks_;
  std::map<Key, Unwritten> unwritten_;
  Key last_retried_;
  /// Requests that the worker has not answered yet.
  std::size_t unanswered_ = 0;
  core::cluster::DiskList disks_;
  /// The disks that running updates are adding. Such a disk may leave again before `disks_` has it.
  core::cluster::DiskList arriving_;
  /// How the last update of the cluster's list ended.
  Status status_;
  std::size_t updates_running_ = 0;
  /// Each term has its own, and replies for an earlier one find theirs gone.
  std::shared_ptr<Pools> pools_;
};

}  // namespace kvactor::actors
