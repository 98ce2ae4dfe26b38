#include "core/disk/file_tasks.hpp"

#include <cerrno>
#include <utility>

#include "core/disk/io.hpp"

namespace kvactor::core::disk {

NewFiles create_files(Folder& folder, std::uint64_t first_number, std::uint64_t data_bytes,
                      const Spare& spare) {
  NewFiles made{.number = first_number, .index = {}, .data = {}};
  if (spare.file) {
    if (folder.rename(name_of(spare.number, FileKind::data),
                      name_of(first_number, FileKind::data)) == 0) {
      made.data = spare.file;
    } else {
      made.error = erase_file(folder, *spare.file, spare.number, FileKind::data);
      made.is_spare_left = made.error != 0;
    }
  }
  for (int attempt = 0; attempt < attempts && !made.is_spare_left; ++attempt) {
    made.number = first_number + attempt;
    made.error = made.data ? 0 : folder.create(name_of(made.number, FileKind::data), made.data);
    if (made.error == 0) made.error = made.data->resize(data_bytes);
    if (made.error == 0)
      made.error = folder.create(name_of(made.number, FileKind::index), made.index);
    if (made.error == 0) break;
    if (made.data)
      erase_file(folder, *std::exchange(made.data, nullptr), made.number, FileKind::data);
  }
  return made;
}

/// Emptied first, so that its space is free at once, and closing it takes no time.
Errno erase_file(Folder& folder, File& file, std::uint64_t number, FileKind kind) {
  Errno error = EIO;
  for (int attempt = 0; error != 0 && attempt < attempts; ++attempt) {
    file.resize(0);
    error = folder.erase(name_of(number, kind));
  }
  return error;
}

}  // namespace kvactor::core::disk
