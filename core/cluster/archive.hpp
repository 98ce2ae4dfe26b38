#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "core/cluster/disk_list.hpp"
#include "core/cluster/history.hpp"
#include "core/cluster/records.hpp"
#include "kvactor/key.hpp"

namespace kvactor::core::cluster {

/// What a cluster remembers when all its nodes have stopped: its disks, and its caches' histories.
///
/// Calls that read or write block. One thread at a time calls `copy_to_disk`, and one at a time the
/// rest of those. Any thread may make the other calls.
class Archive {
 public:
  using Warn = std::function<void(const std::string&)>;

  /// Reads the record on the node's disk. A disk that has none gets one, with `fresh_id`.
  Archive(RecordDevices devices, std::uint64_t fresh_id, Warn warn);

  [[nodiscard]] const Disk& own_disk() const { return own_disk_; }
  /// The copy of the list that was on that disk.
  [[nodiscard]] const DiskList& disks_at_start() const { return disks_at_start_; }

  /// Merges the cluster's record into `disks`, has `change` edit that, and writes the result back.
  /// `change` is called even if the record cannot be read.
  Status update(DiskList& disks, const std::function<void(DiskList&)>& change);
  /// Requires a disk. That copy counts if the cluster's own record is lost.
  void copy_to_disk(const DiskList& disks);

  /// See `RecordDevices`.
  [[nodiscard]] bool keeps_removed_keys() const { return devices_.keeps_removed_keys; }
  /// Empty if there is no record, or no sound one.
  Result<History> read_history(const Key& cache, std::size_t parts);
  /// Writes the history, unless the record has something that it lacks: then nothing is written,
  /// and the result is that record.
  Result<std::optional<History>> write_history(const Key& cache, std::size_t parts,
                                               const History& history);

 private:
  /// Warns of the first failure. Returns whether this was a success.
  bool check(const Status& status);

  const RecordDevices devices_;
  const Warn warn_;
  Disk own_disk_;
  DiskList disks_at_start_;
  std::atomic<bool> has_warned_{false};
};

}  // namespace kvactor::core::cluster
