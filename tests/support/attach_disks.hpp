#pragma once

#include <cstdint>
#include <span>
#include <utility>

#include "runtime/wiring/node.hpp"
#include "tests/support/sim_disk.hpp"

namespace kvactor::test {

/// Gives a node that is about to start a tier on these disks. `stand_ins` must have its clock.
inline void attach_disks(std::span<SimDisk* const> disks, std::uint64_t size_bytes,
                         config::Settings& settings, detail::StandIns& stand_ins) {
  for (SimDisk* disk : disks) {
    settings.disk.paths.push_back(disk->path);
    settings.disk.size_bytes = size_bytes;
    core::disk::Devices devices = disk->attach(stand_ins.now);
    stand_ins.disks.push_back({std::bind_front(&SimDisk::claim, disk), std::move(devices.queue),
                               std::move(devices.warn)});
  }
}

}  // namespace kvactor::test
