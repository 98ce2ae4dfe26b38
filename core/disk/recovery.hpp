#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "core/disk/catalog.hpp"
#include "core/disk/io/device.hpp"
#include "kvactor/result.hpp"

namespace kvactor::core::disk {

struct Recovered {
  std::unique_ptr<Catalog> catalog;
  /// By identity.
  std::map<Key, Holdings> holdings;
  /// Cells that could not be read, or were neither blank nor part of a whole record.
  std::uint64_t damaged_cells = 0;
  /// Whether records were dropped for want of room.
  bool has_shrunk = false;
};

/// Reads a folder's index files, and no data. It deletes the oldest records that do not fit in
/// `capacity_bytes`. If the folder has a file that it cannot take, or the disk does not work, it
/// fails and changes no record.
Result<Recovered> recover(Folder& folder, std::uint64_t capacity_bytes);

}  // namespace kvactor::core::disk
