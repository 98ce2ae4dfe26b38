#include "core/disk/members/opening.hpp"

#include <utility>

#include <fmt/format.h>

#include "core/devices/system_error.hpp"
#include "core/disk/io/io.hpp"

namespace kvactor::core::disk {
namespace {

Status read_folder(Folder& folder, OpenFolder& task) {
  Result<std::optional<LabelFile>> label = read_label(folder);
  if (!label) return label.status();
  task.label = std::move(*label);
  if (task.tests_writing && task.label) {
    const Errno error = write_label(folder, *task.label);
    if (error != 0 && !is_out_of_space(error)) {
      return refuse_errno(error, Code::file_io_error, "cannot write to it");
    }
  }
  Result<Recovered> recovered = recover(folder, task.capacity_bytes);
  task.recovered = std::move(*recovered);
  return recovered.status();
}

std::vector<std::string> warnings_of(const Recovered& recovered, std::uint64_t capacity_bytes,
                                     std::uint64_t free_bytes) {
  std::vector<std::string> warnings;
  if (recovered.damaged_cells != 0) {
    warnings.push_back(
        fmt::format("the disk tier has dropped the records of {} damaged index cells",
                    recovered.damaged_cells));
  }
  if (recovered.has_shrunk) {
    warnings.emplace_back(
        "the disk tier's folder held more than disk.size, so its oldest blocks are gone");
  }
  std::uint64_t missing_bytes = capacity_bytes;
  for (const auto& [number, region] : recovered.catalog->regions)
    missing_bytes -= region.size_bytes();
  if (free_bytes < missing_bytes) {
    warnings.push_back(fmt::format(
        "the file system has {} MiB free, less than disk.size needs; the disk tier stays smaller",
        free_bytes / 1_MiB));
  }
  return warnings;
}

}  // namespace

void OpenFolder::run() {
  previous = nullptr;
  Result<std::shared_ptr<Folder>> claimed = claim(may_make);
  status = claimed.status();
  if (!status || *claimed == nullptr) return;
  status = read_folder(**claimed, *this);
  if (!status) return;
  folder = std::move(*claimed);
  warnings = warnings_of(recovered, capacity_bytes, folder->free_bytes());
}

}  // namespace kvactor::core::disk
