#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>

#include "core/disk/tier.hpp"
#include "runtime/config/settings.hpp"

namespace kvactor::detail {

/// A disk tier whose index has been read, before any actor runs.
struct OpenDisk {
  core::disk::Setup setup;
  /// Null for plain reads and writes.
  std::shared_ptr<core::disk::Ring> ring;
  std::map<Key, core::disk::Holdings> holdings;
};

/// Requires `disk.path`. Of `devices`, the counters are needed, and the others stand in if given.
Result<OpenDisk> open_disk(const config::Settings& settings, core::disk::Devices devices);

/// Fails if there is a disk tier, and it is too small for one of these parts.
Status check_disk_room(const config::Settings& settings, std::span<const std::uint64_t> part_bytes);

}  // namespace kvactor::detail
