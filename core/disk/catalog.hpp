#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/disk/record.hpp"
#include "core/disk/region.hpp"
#include "core/index/key_table.hpp"
#include "core/model/item.hpp"
#include "core/model/part_descriptor.hpp"

namespace kvactor::core::disk {

/// Names a record by its region and first cell. No later record has the same.
using Position = std::uint64_t;
inline constexpr Position nowhere = KeyTable<Position>::vacant;

constexpr Position position_of(std::uint64_t region, std::uint32_t cell) {
  return region * max_region_cells + cell;
}
constexpr std::uint64_t region_of(Position position) {
  return position / max_region_cells;
}

/// What the disk holds of a cache that is about to be opened.
struct Holdings {
  Epoch epoch;
  std::vector<Written> parts;
  Mark mark{};
  /// How far the cache has followed the store's removals. A reset does not change it.
  Mark store_position{};
  /// See `Shape::identity`. Empty if no region has it, as in format 1.
  std::string spec_text{};
};

/// Which resets and removals a disk's records of a cache have followed.
struct Standing {
  Epoch epoch;
  Mark mark;
  Mark store_position;

  friend std::strong_ordering operator<=>(const Standing&, const Standing&) = default;
};

/// The disk's index: which records it holds, and where.
///
/// It knows every cell that could be valid in a file. A record is erased by blanking its cells, and
/// not by a later note, so no damage to any file can bring it back.
class Catalog {
 public:
  enum class Cause : std::uint8_t { age, failed_write, failed_read };

  /// A part that has left the disk, and not by `remove` or `reset`.
  struct Loss {
    CacheId cache = 0;
    Written part;
    Cause cause = Cause::age;
  };

  /// Oldest first.
  std::map<std::uint64_t, Region> regions;
  /// Whether a file has been created or deleted since the folder was last synced.
  bool folder_needs_sync = true;

  /// Indexes the records of `regions`, whose cells must have been checked. Returns the holdings of
  /// each cache, by its identity.
  std::map<Key, Holdings> restore();

  /// See `Inventory::add_cache`.
  void add_cache(CacheId cache, const Key& identity, std::size_t parts, std::string spec_text = {});
  /// The cache is closed. Its records stay, and age like any others.
  void remove_cache(CacheId cache);
  /// Lists the parts of a cache that is not open. Those that it loses from now on are reported as
  /// losses when it is added.
  Holdings list(const Key& identity);
  /// Nothing unless the cache is open, or has records.
  [[nodiscard]] std::optional<Standing> standing_of(const Key& identity) const;

  Position find(CacheId cache, const Key& key, std::uint32_t part);
  /// The open cache whose part this cell is the newest record of, if there is one.
  std::optional<CacheId> cache_served_by(const Region& region, std::uint32_t cell);
  Region& region_at(Position position) { return regions.at(region_of(position)); }
  const Cell& cell_at(Position position) { return region_at(position).cells[cell_of(position)]; }
  PartDescriptor descriptor_at(Position position);

  /// Records a part whose data is in the region. An earlier copy of the same write stays, as a
  /// fallback, since the new one is not durable yet. Returns false if there is no memory for it.
  bool append(Region& region, CacheId cache, const Item& item, std::uint64_t offset,
              const PartDescriptor& descriptor);

  /// Each region has the spec's text of every cache that has a part there, so the text lasts as
  /// long as they do. This is the number of cells that the newest region still needs for it.
  [[nodiscard]] std::uint32_t missing_text_cells(CacheId cache) const;
  /// Adds the text to the newest region, if it is missing there.
  void add_text(CacheId cache);

  /// A note is a record without data, which keeps a cache's epoch and marks over a restart. This
  /// says whether any cache needs a new one.
  [[nodiscard]] bool has_unnoted_epoch() const { return !unnoted_.empty(); }
  /// Adds one such note to the region. With null, that note is skipped until `retry_notes`.
  void note_epoch(Region* region);
  /// Schedules again the notes that were skipped, or lost to a fault.
  void retry_notes();

  /// These two require that the erasures up to the mark are durable.
  void set_mark(CacheId cache, Mark mark);
  void set_store_position(CacheId cache, Mark position);
  /// Takes the mark and the store position back to 0. It goes through every cell.
  void erase_notes(CacheId cache);

  /// Erases every copy of these parts.
  void remove(CacheId cache, std::span<const Item> items);
  /// Starts a new epoch, in which no earlier record can be found. Each `sweep` erases some of
  /// those.
  void reset(CacheId cache, Epoch epoch);
  [[nodiscard]] bool needs_sweep() const { return sweep_cursor_ != nowhere; }
  void sweep();

  /// Erases the record that starts at this cell, if one does. The part falls back on its older
  /// copy, or is lost.
  void discard(Region& region, std::uint32_t cell, Cause cause);
  void discard(Position position) {
    discard(region_at(position), cell_of(position), Cause::failed_read);
  }
  std::vector<Loss> take_losses() { return std::exchange(losses_, {}); }

  /// Running totals. The note of an epoch counts as an erasure, since a reset waits for both.
  [[nodiscard]] std::uint64_t erasures() const { return erasures_; }
  [[nodiscard]] std::uint64_t changes() const { return changes_; }
  [[nodiscard]] std::uint64_t appended_bytes() const { return appended_bytes_; }

 private:
  /// A cache that has records on the disk, or is open.
  struct KnownCache {
    Key identity;
    Epoch epoch;
    Mark mark;
    Mark store_position;
    std::string spec_text;
    /// The newest region that has that text.
    std::optional<std::uint64_t> text_region;
    std::optional<CacheId> cache;
    /// By part: the newest record of each key, and an older copy of the same write if there is one.
    std::vector<KeyTable<Position>> newest;
    std::vector<KeyTable<Position>> older;
    /// What it has lost since `restore` or `list`, until it is opened.
    std::vector<Written> lost;
    /// False from when it is closed until it is listed.
    bool is_listed = true;
    /// Its parts and notes, of any epoch.
    std::size_t records = 0;
    bool lacks_note = false;

    void set_parts(std::size_t parts);
    void clear();
  };

  static constexpr std::uint32_t cell_of(Position position) { return position % max_region_cells; }

  KnownCache& find_or_add(const Key& identity);
  void schedule_note(CacheId cache);
  void restore(Region& region);
  bool make_newest(KnownCache& known, const Cell& cell, Position position);
  Record record_at(const Region& region, std::uint32_t cell);
  Position add_record(Region& region, const Record& record);
  void blank(Region& region, std::uint32_t cell);
  void blank(Position position) { blank(region_at(position), cell_of(position)); }

  std::map<Key, KnownCache> by_identity_;
  /// Null for a cache that was closed.
  std::vector<KnownCache*> by_cache_;
  std::vector<CacheId> unnoted_;
  std::vector<Loss> losses_;
  /// For the cells of one record.
  std::vector<Cell> buffer_;
  Position sweep_cursor_ = nowhere;
  /// These start at 1, because what an earlier process erased may not be durable yet.
  std::uint64_t erasures_ = 1;
  std::uint64_t changes_ = 1;
  std::uint64_t appended_bytes_ = 0;
};

}  // namespace kvactor::core::disk
