#include "runtime/wiring/disk_setup.hpp"

#include <algorithm>
#include <utility>

#include "backends/file/posix_folder.hpp"
#include "backends/file/uring.hpp"
#include "core/devices/system_error.hpp"
#include "core/model/refusal.hpp"
#include "runtime/api/failures.hpp"
#include "runtime/config/backend_table.hpp"
#include "runtime/links/record_devices.hpp"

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

Status in_folder(const std::string& path, const Status& status) {
  return core::refuse(status.code(), "disk.path \"{}\": {}", path, status.message());
}

/// `siblings` is null for a tier's only folder.
core::disk::OpenFolder::Claim claim_of(const core::disk::Listed& listed,
                                       std::shared_ptr<backends::Siblings> siblings) {
  const auto on_open = [counters = listed.devices.counters,
                        say = listed.devices.warn](bool is_direct) {
    counters->uses_direct_io = is_direct;
    if (!is_direct) say("the file system refuses direct I/O; the disk tier uses the page cache");
  };
  return [path = listed.place, on_open, siblings = std::move(siblings)](bool may_make) {
    return siblings ? siblings->open(path, may_make, on_open)
                    : backends::open_folder(path, on_open);
  };
}

}  // namespace

Result<OpenDisk> open_disk(const config::Settings& settings,
                           const std::shared_ptr<core::Counters>& counters,
                           std::vector<DiskStandIns> stand_ins, std::uint64_t seed) {
  const std::vector<std::string>& paths = settings.disk.paths;
  const std::uint64_t capacity_bytes = core::disk::capacity_of(*settings.disk.size_bytes);
  OpenDisk disk{{.disks = {{}, capacity_bytes, settings.timeouts.join, seed},
                 .counters = counters,
                 .max_flushes = core::divide_up(settings.limits.queued_operations, 4),
                 .policy = settings.memory.policy,
                 .answers_for_unlisted = !keeps_records(settings.cluster)}};
  const auto siblings = paths.size() > 1 ? std::make_shared<backends::Siblings>() : nullptr;
  stand_ins.resize(paths.size());
  for (std::size_t i = 0; i < paths.size(); ++i) {
    const Result<std::string> place = backends::locate_folder(paths[i]);
    if (!place) return in_folder(paths[i], place);
    auto& [claim, queue, say] = stand_ins[i];
    if (!say) say = warn;
    if (siblings) {
      say = [say, prefix = fmt::format("disk.path \"{}\": ", paths[i])](const std::string& text) {
        say(prefix + text);
      };
    }
    core::disk::Listed listed{paths[i], *place, {nullptr, queue, counters, say}, claim};
    if (!claim) listed.claim = claim_of(listed, siblings);
    if (!siblings) {
      core::disk::OpenFolder& opened =
          listed.opened.emplace(core::disk::OpenFolder{listed.claim, true, capacity_bytes});
      opened.run();
      if (!opened.status) return in_folder(paths[i], opened.status);
      for (const std::string& warning : std::exchange(opened.warnings, {})) say(warning);
      if (!opened.label) disk.holdings = std::exchange(opened.recovered.holdings, {});
    }
    disk.rings.push_back(queue ? nullptr : choose_ring(settings, listed.devices));
    disk.setup.disks.folders.push_back(std::move(listed));
  }
  return disk;
}

Status forget_disk(const config::Settings& settings, const std::string& place) {
  const Result<std::string> forgotten = backends::locate_folder(place);
  if (!forgotten) return forgotten.status();
  backends::Siblings siblings;
  std::vector<std::pair<std::shared_ptr<core::disk::Folder>, core::disk::LabelFile>> folders;
  std::vector<core::cluster::Disk> present;
  core::disk::Label label;
  for (const std::string& path : settings.disk.paths) {
    const auto folder = siblings.open(path, false, [](bool /*is_direct*/) {});
    if (!folder) return in_folder(path, folder);
    if (*folder == nullptr) continue;
    const auto file = core::disk::read_label(**folder);
    if (!file) return in_folder(path, file);
    if (!file->has_value()) continue;
    label.merge((*file)->label);
    present.push_back({(*file)->own_id, path});
    folders.emplace_back(*folder, **file);
  }
  if (folders.empty()) {
    return {Code::invalid_argument, "no folder of disk.path has been listed beside another"};
  }
  if (Status status = label.members.forget(*forgotten, present); !status) return status;
  for (std::size_t i = 0; i < folders.size(); ++i) {
    auto& [folder, file] = folders[i];
    file.label = label;
    if (const core::disk::Errno error = write_label(*folder, file); error != 0) {
      return in_folder(present[i].place,
                       core::refuse_errno(error, Code::file_io_error, "cannot write to it"));
    }
  }
  return {};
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
