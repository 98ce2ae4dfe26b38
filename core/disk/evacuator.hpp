#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/disk/reader.hpp"
#include "core/pool/pool.hpp"

namespace kvactor::core::disk {

/// Saves what it can of regions whose files were deleted under the tier, as by a cleaner of /tmp.
///
/// Those files are still open and can be read. Before such a region is retired, the parts that only
/// it has are read into the pool's free room, from where they are written again. Nothing is evicted
/// for them.
class Rescuer {
 public:
  Rescuer(Store& store, Catalog& catalog, Reader& reader)
      : inventory_(store.inventory()),
        max_blocks_(store.max_blocks()),
        catalog_(catalog),
        reader_(reader) {}

  /// Starts reads, if it may, and lets a region go once they have ended. Returns whether there is
  /// more to do at once.
  bool advance(bool may_read);

 private:
  void read_if_there_is_room(const Region& region, std::uint32_t cell);

  Inventory& inventory_;
  const std::optional<std::uint64_t> max_blocks_;
  Catalog& catalog_;
  Reader& reader_;
  /// In the oldest region that awaits its rescue.
  std::uint32_t next_cell_ = 0;
  std::vector<Position> being_read_;
};

}  // namespace kvactor::core::disk
