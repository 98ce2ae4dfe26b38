#pragma once

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "actors/cluster/member.hpp"

namespace kvactor::actors {

/// The leader's way to the cluster's archive, whose calls block. They run on the member's worker,
/// in order, and each `then` is called afterwards in the leader's turn.
class Recorder {
 public:
  using Disks = std::vector<core::cluster::Disk>;
  using Then = std::function<void()>;

  /// Any thread may call `post`, which has the leader call a function in its turn. `changed` hears
  /// when the list of disks has, and `failed` when it could not be read or written.
  Recorder(MemberPointer member, std::function<void(Then)> post, Then changed, Then failed);

  [[nodiscard]] const core::cluster::DiskList& disks() const { return disks_; }
  /// Reads the cluster's list of disks, and adds those that are present.
  void update(Disks present);
  /// The same, but only if a node's copy of the list, or a disk that is present, is news.
  void learn(const core::cluster::DiskList& copy, Disks present);
  void forget(std::string place, Disks present, std::function<void(const Status&)> then);
  /// Why a removal may not reach every disk of the cluster. Empty if all of them are present.
  std::string shortfall(const Disks& present);

  void read(const Key& cache, std::size_t parts, std::function<void(core::cluster::History&)> then);
  void write(const Key& cache, const core::cluster::History& history, bool must_sync,
             std::function<void(const Status&)> then);
  /// Calls `then` once everything that was asked for before it is done.
  void after_earlier_work(Then then);

 private:
  void run(std::function<void(core::cluster::Archive&)> work, Then then);
  void edit(std::function<void(core::cluster::DiskList&)> change, Then then);

  const MemberPointer member_;
  const std::function<void(Then)> post_;
  const Then changed_;
  const Then failed_;
  /// One for each piece of work that is on its way, oldest first.
  std::deque<Then> waiting_;
  core::cluster::DiskList disks_;
  /// How the last update of the cluster's list ended.
  Status status_;
  std::size_t updates_running_ = 0;
};

}  // namespace kvactor::actors
