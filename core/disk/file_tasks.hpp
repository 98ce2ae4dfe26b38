#pragma once

#include <cstdint>
#include <memory>

#include "core/disk/device.hpp"
#include "core/disk/format.hpp"

// Making and deleting the files of regions. These calls block.

namespace kvactor::core::disk {

/// The data file of a retired region, which the next one takes over. Writing over blocks is faster
/// than freeing them and getting others.
struct Spare {
  std::uint64_t number = 0;
  std::shared_ptr<File> file;
  std::uint64_t size_bytes = 0;
};

struct NewFiles {
  Errno error = 0;
  /// The highest that was tried, if none worked.
  std::uint64_t number = 0;
  std::shared_ptr<File> index;
  std::shared_ptr<File> data;
  /// Otherwise it has been used or deleted.
  bool is_spare_left = false;
};

/// An empty index and a data file of this size, under `first_number` or one soon after it.
NewFiles create_files(Folder& folder, std::uint64_t first_number, std::uint64_t data_bytes,
                      const Spare& spare);

Errno erase_file(Folder& folder, File& file, std::uint64_t number, FileKind kind);

}  // namespace kvactor::core::disk
