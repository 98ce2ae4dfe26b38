#include "core/disk/io/file_tasks.hpp"

#include <algorithm>
#include <cerrno>
#include <utility>

namespace kvactor::core::disk {
namespace {

template <class Task>
concept HasSteps = requires(Task task) {
  task.steps();
};

/// The file is emptied first, so that its space is free at once and closing it takes no time.
Errno erase_file(Folder& folder, File& file, const std::string& name) {
  Errno error = EIO;
  for (int attempt = 0; error != 0 && attempt < attempts; ++attempt) {
    file.resize(0);
    error = folder.erase(name);
  }
  return error;
}

Errno write_and_verify(File& file, std::uint64_t offset, std::span<std::byte> bytes,
                       const Pages& buffer) {
  const auto found = buffer.bytes().first(bytes.size());
  Errno error = file.read_or_write(Access::write, offset, {bytes});
  if (error == 0) error = file.read_or_write(Access::read, offset, {found});
  return error == end_of_file || (error == 0 && !std::ranges::equal(found, bytes)) ? EIO : error;
}

}  // namespace

void CreateRegion::run(Folder& folder) {
  if (spare.file) {
    const std::string spare_name = name_of(spare.number, FileKind::data, spare.format);
    if (folder.rename(spare_name, name_of(number, FileKind::data)) == 0) {
      data_file = spare.file;
    } else {
      error = erase_file(folder, *spare.file, spare_name);
      is_spare_left = error != 0;
    }
  }
  for (int attempt = 0; attempt < attempts && !is_spare_left; ++attempt) {
    if (attempt != 0) ++number;
    error = data_file ? 0 : folder.create(name_of(number, FileKind::data), data_file);
    if (error == 0) error = data_file->resize(data_bytes);
    if (error == 0) error = folder.create(name_of(number, FileKind::index), index_file);
    if (error == 0) return;
    if (data_file)
      erase_file(folder, *std::exchange(data_file, nullptr), name_of(number, FileKind::data));
  }
}

void DeleteRegion::run(Folder& folder) {
  error = erase_file(folder, *index_file, name_of(number, FileKind::index, format));
  if (error == 0 && !keeps_data)
    error = erase_file(folder, *data_file, name_of(number, FileKind::data, format));
}

void WriteIndex::run() {
  if (cut_to_bytes) error = index_file->resize(*cut_to_bytes);
  std::span<std::byte> rest = contents.bytes();
  for (const PageRange& range : ranges) {
    if (error != 0) return;
    const auto bytes = rest.first(range.pages * page_bytes);
    rest = rest.subspan(bytes.size());
    for (int attempt = 0; attempt == 0 || (error != 0 && attempt < attempts); ++attempt) {
      error = write_and_verify(*index_file, range.first_page * page_bytes, bytes, read_back);
    }
  }
}

/// A failed sync is not retried: the kernel may have dropped the pages that it could not write, and
/// a second sync would then succeed without them.
void SyncFiles::run(Folder& folder, std::size_t step) {
  if (step < to_sync.size()) {
    to_sync[step].error = to_sync[step].file->sync();
    return;
  }
  if (syncs_folder) folder_error = folder.sync();
  for (const RegionFile& each : to_check) {
    const bool is_known = !deleted_regions.empty() && deleted_regions.back() == each.number;
    if (!is_known && each.file->is_deleted()) deleted_regions.push_back(each.number);
  }
}

std::size_t FileTask::steps() const {
  return std::visit(
      []<class Task>(const Task& task) -> std::size_t {
        if constexpr (HasSteps<Task>) return task.steps();
        return 1;
      },
      work);
}

void FileTask::run(std::size_t step) {
  std::visit(
      [&]<class Task>(Task& task) {
        if constexpr (HasSteps<Task>) {
          task.run(*folder, step);
        } else if constexpr (std::is_same_v<Task, OpenFolder>) {
          task.run();
        } else {
          task.run(*folder);
        }
      },
      work);
}

void FileTask::run() {
  for (std::size_t step = 0; step < steps(); ++step) run(step);
}

}  // namespace kvactor::core::disk
