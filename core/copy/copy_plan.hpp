#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/copy/buffer_map.hpp"
#include "core/devices/host.hpp"
#include "core/model/selection.hpp"
#include "core/pool/grant.hpp"

namespace kvactor::core {

/// The order in which bytes are copied between a grant's slots and the caller's buffers, cut into
/// chunks. A load goes layer by layer across all its blocks, so that compute can start early; a
/// save goes part by part. A plan copies only the segments that are on its device.
class CopyPlan {
 public:
  /// The size of a CPU lane's chunk. Deadlines and cancellation are checked between chunks.
  static constexpr std::uint64_t chunk_bytes = 1_MiB;

  struct Position {
    std::uint32_t layer = 0;
    std::uint32_t item = 0;
    /// Within this layer of this item.
    std::uint64_t offset = 0;

    friend std::strong_ordering operator<=>(const Position&, const Position&) = default;
  };

  struct Chunk {
    Position from;
    Position to;
    std::uint64_t size_bytes = 0;
  };

  CopyPlan(Direction direction, const Selection& selection,
           std::shared_ptr<const BufferMap> buffers, Grant grant, Device device = Device::cpu());

  [[nodiscard]] Direction direction() const { return direction_; }
  [[nodiscard]] const Grant& grant() const { return grant_; }
  [[nodiscard]] std::uint64_t total_bytes() const { return total_bytes_; }
  [[nodiscard]] Position begin() const { return {grant_.layers.first, 0, 0}; }
  [[nodiscard]] Position end() const { return {layers_, 0, 0}; }

  [[nodiscard]] Chunk chunk_at(Position from, std::uint64_t most_bytes = chunk_bytes) const;

  /// Replaces `runs` with the copies between two positions. Adjacent copies are merged.
  void resolve(Position from, Position to, std::vector<Run>& runs) const;

 private:
  struct Layout {
    std::uint64_t block_offset = 0;
    std::uint64_t layer_bytes = 0;
    std::uint32_t layers = 0;
  };

  [[nodiscard]] std::uint64_t piece_bytes(Position at) const;
  [[nodiscard]] Position next_piece(Position at) const;
  void add_runs(std::uint32_t item, std::uint64_t offset, std::uint64_t size_bytes,
                std::vector<Run>& runs) const;

  Direction direction_;
  Device device_;
  std::shared_ptr<const BufferMap> buffers_;
  Grant grant_;
  /// Indexed by part.
  std::vector<Layout> layouts_;
  std::uint32_t layers_ = 0;
  std::uint64_t total_bytes_ = 0;
};

}  // namespace kvactor::core
