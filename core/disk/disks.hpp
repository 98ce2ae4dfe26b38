#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/disk/disk.hpp"

namespace kvactor::core::disk {

/// Where a record is.
struct Place {
  Disk* disk = nullptr;
  Position position = nowhere;

  explicit operator bool() const { return disk != nullptr; }
  [[nodiscard]] const Cell& cell() const { return disk->catalog().cell_at(position); }
};

/// The disks that are in use. A part may be on several, if it was written again while one was away.
class Disks {
 public:
  explicit Disks(std::size_t listed) : listed_(listed) {}

  /// How many `disk.path` lists, in use or not. Each has an index below this.
  [[nodiscard]] std::size_t listed() const { return listed_; }
  [[nodiscard]] std::size_t size() const { return disks_.size(); }
  [[nodiscard]] auto begin() const { return disks_.begin(); }
  [[nodiscard]] auto end() const { return disks_.end(); }
  [[nodiscard]] bool contains(const Disk& disk) const {
    return std::ranges::find(disks_, &disk) != disks_.end();
  }

  void add(Disk& disk) { disks_.push_back(&disk); }
  void remove(Disk& disk) { std::erase(disks_, &disk); }

  [[nodiscard]] Place find(CacheId cache, const Key& key, std::uint32_t part) const {
    for (Disk* disk : disks_) {
      const Position position = disk->catalog().find(cache, key, part);
      if (position != nowhere) return {disk, position};
    }
    return {};
  }

  [[nodiscard]] bool is_any_reading() const {
    return std::ranges::any_of(disks_, [](Disk* disk) { return !disk->reader().is_idle(); });
  }

 private:
  const std::size_t listed_;
  std::vector<Disk*> disks_;
};

}  // namespace kvactor::core::disk
