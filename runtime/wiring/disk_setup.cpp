#include "runtime/wiring/disk_setup.hpp"

#include <algorithm>

#include "backends/file/posix_folder.hpp"
#include "backends/file/uring.hpp"
#include "core/disk/recovery.hpp"
#include "core/model/refusal.hpp"
#include "runtime/api/failures.hpp"
#include "runtime/config/backend_table.hpp"

namespace kvactor::detail {
namespace {

std::shared_ptr<core::disk::Ring> choose_ring(const config::Settings& settings,
                                              const core::disk::Devices& devices) {
  const config::PosixParameters posix = config::posix_parameters(settings.backends);
  if (!posix.use_uring) return nullptr;
  const auto refused = [counters = devices.counters, say = devices.warn](const Status& why) {
    counters->uses_io_uring = false;
    say(why.message() + "; the disk tier uses plain reads and writes");
  };
  devices.counters->uses_io_uring = true;
  auto ring = backends::make_uring(posix.kernel_queue_size, refused);
  if (!ring) refused(ring);
  return *ring;
}

void warn_of_findings(const core::disk::Recovered& recovered,
                      const core::disk::Disk::Setup& setup) {
  if (recovered.damaged_cells != 0) {
    setup.devices.warn(
        fmt::format("the disk tier has dropped the records of {} damaged index cells",
                    recovered.damaged_cells));
  }
  if (recovered.has_shrunk) {
    setup.devices.warn(
        "the disk tier's folder held more than disk.size, so its oldest blocks are gone");
  }
  std::uint64_t missing_bytes = setup.capacity_bytes;
  for (const auto& [number, region] : setup.catalog->regions) missing_bytes -= region.size_bytes();
  if (const std::uint64_t free_bytes = setup.devices.folder->free_bytes();
      free_bytes < missing_bytes) {
    setup.devices.warn(fmt::format(
        "the file system has {} MiB free, less than disk.size needs; the disk tier stays smaller",
        free_bytes / 1_MiB));
  }
}

}  // namespace

Result<OpenDisk> open_disk(const config::Settings& settings, core::disk::Devices devices) {
  const auto in_folder = [&](const Status& status) {
    return core::refuse(status.code(), "disk.path \"{}\": {}", settings.disk.paths.front(),
                        status.message());
  };
  if (!devices.warn) devices.warn = warn;
  if (!devices.folder) {
    const auto on_open = [counters = devices.counters, say = devices.warn](bool is_direct) {
      counters->uses_direct_io = is_direct;
      if (!is_direct) say("the file system refuses direct I/O; the disk tier uses the page cache");
    };
    auto folder = backends::open_folder(settings.disk.paths.front(), on_open);
    if (!folder) return in_folder(folder);
    devices.folder = std::move(*folder);
  }
  const std::uint64_t capacity_bytes = core::disk::capacity_of(*settings.disk.size_bytes);
  Result<core::disk::Recovered> recovered = core::disk::recover(*devices.folder, capacity_bytes);
  if (!recovered) return in_folder(recovered);

  auto ring = devices.queue ? nullptr : choose_ring(settings, devices);
  OpenDisk disk{{{},
                 devices.counters,
                 core::divide_up(settings.limits.queued_operations, 4),
                 settings.memory.policy},
                std::move(ring),
                std::move(recovered->holdings)};
  disk.setup.disks.push_back({std::move(devices), std::move(recovered->catalog), capacity_bytes});
  warn_of_findings(*recovered, disk.setup.disks.front());
  return disk;
}

Status check_disk_room(const config::Settings& settings,
                       std::span<const std::uint64_t> part_bytes) {
  if (!settings.disk.is_set()) return {};
  const std::uint64_t largest = std::ranges::max(part_bytes);
  if (core::disk::can_hold(core::disk::capacity_of(*settings.disk.size_bytes), largest)) return {};
  return core::refuse(Code::no_space,
                      "a disk tier of {} bytes (disk.size) is too small for a part of {} bytes and "
                      "its own bookkeeping",
                      *settings.disk.size_bytes, largest);
}

}  // namespace kvactor::detail
