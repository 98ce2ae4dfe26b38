#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/disk/tier.hpp"
#include "runtime/config/settings.hpp"

namespace kvactor::detail {

/// What a test puts in the place of one folder of `disk.path`. Whatever is left empty is real.
struct DiskStandIns {
  core::disk::OpenFolder::Claim claim{};
  std::shared_ptr<core::disk::Queue> queue{};
  std::function<void(const std::string&)> warn{};
};

/// A disk tier before any actor runs. A single disk has been read by then. Several are read by
/// their own actors, so that one which hangs holds up no other.
struct OpenDisk {
  core::disk::Setup setup;
  /// For each folder. Null for plain reads and writes.
  std::vector<std::shared_ptr<core::disk::Ring>> rings{};
  /// Nothing if only storage can tell what the disks hold together.
  std::optional<std::map<Key, core::disk::Holdings>> holdings{};
};

/// Requires `disk.path`. `stand_ins` is empty, or has an element for each folder.
Result<OpenDisk> open_disk(const config::Settings& settings,
                           const std::shared_ptr<core::Counters>& counters,
                           std::vector<DiskStandIns> stand_ins, std::uint64_t seed);

/// Makes the folders of `disk.path` forget the disk that was at this place. No runtime may be using
/// them.
Status forget_disk(const config::Settings& settings, const std::string& place);

/// Fails if there is a disk tier, and it is too small for one of these parts.
Status check_disk_room(const config::Settings& settings, std::span<const std::uint64_t> part_bytes);

}  // namespace kvactor::detail
