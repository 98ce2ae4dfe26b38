#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "kvactor/result.hpp"

namespace kvactor::core::cluster {

/// A disk tier's folder. Unlike its node, it keeps its id across restarts.
struct Disk {
  /// Random. 0 stands for no disk.
  std::uint64_t id = 0;
  /// HOST:PATH, by which an operator knows it.
  std::string place{};
};

/// The disks that have been in a cluster. One that is away may hold any block, so a removal is
/// complete only when all of them have applied it.
///
/// The leader and the nodes each have a copy, and copies can be merged in any order.
struct DiskList {
  /// The most forgotten disks that stay listed.
  static constexpr std::size_t max_forgotten = 256;

  struct Entry {
    std::string place;
    /// Rises with each change. When two copies of an entry are merged, the higher version wins.
    std::uint64_t version = 0;
    /// The disk is gone for good. Its entry stays, so that an older copy does not bring it back.
    bool is_forgotten = false;

    friend bool operator==(const Entry&, const Entry&) = default;
  };

  /// By the disk's id.
  std::map<std::uint64_t, Entry> entries;

  friend bool operator==(const DiskList&, const DiskList&) = default;

  /// Merges another copy into this one. Returns whether this one has changed.
  bool merge(const DiskList& other);
  /// Adds the disks that are in the cluster now. A new or forgotten disk replaces any that is away
  /// and had the same place, since that folder must have been emptied or exchanged. Returns whether
  /// the list has changed.
  bool admit(std::span<const Disk> present);
  /// Forgets the disks at this place that are away. Fails if there is none.
  Status forget(const std::string& place, std::span<const Disk> present);

  /// The places of the disks that are neither present nor forgotten.
  [[nodiscard]] std::vector<std::string> away(std::span<const Disk> present) const;

 private:
  /// Returns whether there was any such disk.
  bool forget_away(const std::string& place, std::span<const Disk> present);
  void trim();
};

}  // namespace kvactor::core::cluster
