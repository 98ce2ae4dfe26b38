#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/disk/read/reader.hpp"
#include "core/pool/pool.hpp"

namespace kvactor::core::disk {

/// Saves the parts of regions whose files another program has deleted, such as a cleaner of /tmp.
///
/// Those files are still open and can be read. Before such a region is retired, the parts that only
/// it has are read into the pool's free room, from where they are written again. Nothing is evicted
/// for them.
class Evacuator {
 public:
  Evacuator(Pool& pool, Catalog& catalog, Reader& reader)
      : inventory_(pool.inventory()),
        max_blocks_(pool.max_blocks()),
        catalog_(catalog),
        reader_(reader) {}

  /// Starts reads if `may_read`, and releases a region for retirement once its reads have ended.
  /// Returns whether there is more to do at once.
  bool advance(bool may_read);

 private:
  void read_if_there_is_room(const Region& region, std::uint32_t cell);

  Inventory& inventory_;
  const std::optional<std::uint64_t> max_blocks_;
  Catalog& catalog_;
  Reader& reader_;
  /// How far it has come in the oldest region that needs evacuation.
  std::uint32_t next_cell_ = 0;
  std::vector<Position> being_read_;
};

}  // namespace kvactor::core::disk
