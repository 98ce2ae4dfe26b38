#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "actors/base/actor.hpp"
#include "actors/cluster/member.hpp"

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
    /// Something could not be read or written, so `retry` is due in a while.
    Then failed;
    /// The record of a cache has resets or removals that the leader lacks.
    std::function<void(const Key& cache, const core::cluster::History& recorded)> found_more;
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

  template <class Request, class Function>
  void ask_worker(Request request, Function then);
  void edit(Disks present, std::optional<std::string> place_to_forget, Written then);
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
};

}  // namespace kvactor::actors
