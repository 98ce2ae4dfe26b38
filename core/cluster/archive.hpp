#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/cluster/devices.hpp"
#include "core/cluster/disk_list.hpp"
#include "core/cluster/history.hpp"
#include "kvactor/key.hpp"

namespace kvactor::core::cluster {

/// Reads and writes what a cluster must remember when all its nodes have stopped: the list of its
/// disks, each cache's history of removals, and the pools that may still be serving.
///
/// Calls that read or write block. Only one thread at a time may call `copy_to_disk` for a disk,
/// and only one at a time the other blocking calls. Any thread may call the accessors.
class Archive {
 public:
  using Warn = std::function<void(const std::string&)>;

  /// Reads the records on the node's disks. A disk that has none gets one, with an id that is made
  /// from `fresh_id`.
  Archive(RecordDevices devices, std::uint64_t fresh_id, Warn warn);

  [[nodiscard]] const std::vector<Disk>& own_disks() const { return own_disks_; }
  /// The list of disks that the node's own disks had at start.
  [[nodiscard]] const DiskList& disks_at_start() const { return disks_at_start_; }

  /// Merges the cluster's record into `disks`, has `change` edit that, and writes the result back.
  /// `change` is called even if the record cannot be read.
  Status update(DiskList& disks, const std::function<void(DiskList&)>& change);
  /// Writes a copy of the list to this one of `own_disks`. The copy is used if the
  /// cluster's own record is lost.
  void copy_to_disk(std::size_t index, const DiskList& disks);

  /// Records these `ServingPools`, in place of the recorded ones or, with `keeps_recorded`, beside
  /// them. It returns those that were recorded before. For a damaged record that is `unknown_pool`.
  ///
  /// It fails rather than write unless `still_leads`. That is asked after the read, so that what a
  /// successor writes later makes the write fail.
  Result<std::vector<NodeId>> update_pools(std::vector<NodeId> pools, bool keeps_recorded,
                                           const std::function<bool()>& still_leads);
  /// Stands for whichever nodes a record had listed. No node has this id.
  static constexpr NodeId unknown_pool = 0;

  /// See `RecordDevices`.
  [[nodiscard]] bool keeps_removed_keys() const { return devices_.keeps_removed_keys; }
  /// Returns an empty history if there is no record, or if it is damaged.
  Result<History> read_history(const Key& cache, std::size_t parts);
  /// Writes the history, unless the record has a removal or reset that the history lacks. In that
  /// case it writes nothing, and returns the recorded history.
  Result<std::optional<History>> write_history(const Key& cache, std::size_t parts,
                                               const History& history);

 private:
  std::uint64_t read_id(const RecordDevices::Folder& folder, std::uint64_t fresh_id);
  /// Warns of the first failure. Returns whether this was a success.
  bool check(const Status& status);

  const RecordDevices devices_;
  const Warn warn_;
  std::vector<Disk> own_disks_;
  DiskList disks_at_start_;
  std::atomic<bool> has_warned_{false};
};

}  // namespace kvactor::core::cluster
