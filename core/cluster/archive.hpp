#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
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

  /// Empty if there is no record, or no sound one.
  History read_history(const Key& cache, std::size_t parts);
  /// Sets what `write_history` writes next, in the place of any older history that is waiting.
  void stage(const Key& cache, const History& history, bool must_sync);
  /// A history that could not be written stays staged.
  Status write_history(const Key& cache);

 private:
  struct Staged {
    std::string bytes;
    bool must_sync = false;
  };

  /// Warns of the first failure. Returns whether this was a success.
  bool check(const Status& status);

  const RecordDevices devices_;
  const Warn warn_;
  Disk own_disk_;
  DiskList disks_at_start_;
  std::atomic<bool> has_warned_{false};

  std::mutex mutex_;
  std::map<Key, Staged> staged_;
};

}  // namespace kvactor::core::cluster
