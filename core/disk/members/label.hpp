#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "core/cluster/disk_list.hpp"
#include "core/disk/io/device.hpp"
#include "kvactor/key.hpp"

namespace kvactor::core::disk {

/// What the disks of one tier know of each other. Each keeps a copy in its folder, and copies can
/// be merged in any order. A disk that has never been listed beside another has none.
struct Label {
  static constexpr std::size_t max_paid = 1024;
  /// In a debt, this identity stands for every cache.
  static constexpr Key every_cache{};

  /// A disk has missed a removal or reset of a cache, and must not serve it before it has caught
  /// up.
  struct Debt {
    std::uint64_t disk = 0;
    Key identity;
  };

  /// A disk's place is the absolute path of its folder.
  cluster::DiskList members;
  /// By their random ids.
  std::map<std::uint64_t, Debt> debts;
  /// The latest debts that have ended, oldest first. An older copy cannot bring these back, and one
  /// that brings back another costs only blocks.
  std::vector<std::uint64_t> paid;

  void merge(const Label& other);
  void pay(std::uint64_t debt);
};

/// The copy in one folder.
struct LabelFile {
  /// The id of the disk that it is on.
  std::uint64_t own_id = 0;
  /// The id of the first disk of the tier in which this one was last used. Merging does not spread
  /// it, so it tells a tier's own disks from those that one of them has merely been beside.
  std::uint64_t tier_id = 0;
  Label label;
};

// These two block.

/// Gives the newest copy that is intact, or nothing if there is none.
Result<std::optional<LabelFile>> read_label(Folder& folder);
/// Makes a new copy durable, and then deletes the older ones.
Errno write_label(Folder& folder, const LabelFile& file);

}  // namespace kvactor::core::disk
