#pragma once

#include <cstdint>
#include <optional>

#include "core/copy/buffer_map.hpp"
#include "core/devices/gpu.hpp"
#include "core/model/selection.hpp"

namespace kvactor::detail {

/// The caller's GPU work that a transfer must let pass before it touches any buffer.
struct Fence {
  core::GpuEvents events;
  /// The GPU whose copy stream watches the events.
  std::int16_t gpu = 0;
  /// That GPU's NUMA node, if the host has several.
  std::optional<core::NumaNode> numa_node{};
};

/// On the caller's thread: checks that the buffers are where they claim to be, and marks where its
/// work stands. `gpus` is null in a build without CUDA.
Result<Fence> check_and_mark(core::Gpus* gpus, const core::BufferMap& buffers,
                             const core::Selection& selection, After after);

}  // namespace kvactor::detail
