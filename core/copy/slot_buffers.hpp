#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "core/copy/buffer_map.hpp"
#include "core/model/selection.hpp"
#include "core/pool/grant.hpp"

namespace kvactor::core {

/// What a load needs in order to fill slots of the pool, as if they were a caller's buffers.
struct SlotBuffers {
  /// Its blocks are the grant's items, in their order.
  std::shared_ptr<const Selection> selection;
  std::shared_ptr<const BufferMap> buffers;
};

/// Requires that every item of the grant is the same part. `part_bytes` are those of its cache.
SlotBuffers as_buffers(const Grant& slots, std::span<const std::uint64_t> part_bytes);

}  // namespace kvactor::core
