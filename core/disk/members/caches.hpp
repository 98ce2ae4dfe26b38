#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <span>
#include <string>

#include "core/disk/members/recheck.hpp"
#include "core/disk/members/supervisor.hpp"

namespace kvactor::core::disk {

/// Keeps every disk in use at the same epoch of each open cache, with the same removals applied.
class Caches {
 public:
  struct Open {
    Key identity;
    std::size_t parts = 0;
    std::string spec_text;
    Epoch epoch;
    /// `add` takes these two from the disks.
    Mark mark{};
    Mark store_position{};
  };

  Caches(const Disks& disks, Supervisor& supervisor, Rechecks& rechecks)
      : disks_(disks), supervisor_(supervisor), rechecks_(rechecks) {}

  /// What the disks together hold of a cache that is not open. The latest epoch wins.
  Holdings list(const Key& identity);
  /// `listed` are the parts that its directory begins with.
  void add(CacheId cache, Open open, std::span<const Written> listed);

  // See the functions of `Catalog` with these names.
  void remove_cache(CacheId cache);
  void remove(CacheId cache, std::span<const Item> items);
  void reset(CacheId cache, Epoch epoch);
  void set_mark(CacheId cache, Mark mark);
  void set_store_position(CacheId cache, Mark position);

  /// Erases the cache's parts on every disk, and keeps its epoch. Requires a label.
  void drop_all(CacheId cache);

  void arrived(Disk& disk, std::map<Key, Holdings>& holdings);
  void left(Disk& disk);

 private:
  static std::vector<Written> parts_on(Disk& disk, const Open& open);
  void open_on(Disk& disk, CacheId cache, const Open& open);
  void catch_up(Disk& disk, CacheId cache, const Open& open);
  void drop(Disk& disk, CacheId cache, const Open& open);

  const Disks& disks_;
  Supervisor& supervisor_;
  Rechecks& rechecks_;
  std::map<CacheId, Open> open_;
  /// Whether a disk has left or returned since the start. Until then, `list` is exact.
  bool has_changed_ = false;
};

}  // namespace kvactor::core::disk
