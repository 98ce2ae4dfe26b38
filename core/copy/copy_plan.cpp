#include "core/copy/copy_plan.hpp"

#include <algorithm>
#include <utility>

namespace kvactor::core {
namespace {

/// A piece is one layer of one item. This bounds a chunk of tiny pieces, whose time goes into
/// finding their addresses and not into copying.
constexpr std::size_t pieces_per_chunk = 2048;

void append(std::vector<Run>& runs, const Run& run) {
  if (!runs.empty()) {
    Run& last = runs.back();
    if (last.to + last.size_bytes == run.to && last.from != nullptr &&
        last.from + last.size_bytes == run.from) {
      last.size_bytes += run.size_bytes;
      last.is_merged = true;
      return;
    }
  }
  runs.push_back(run);
}

}  // namespace

CopyPlan::CopyPlan(Direction direction, const Selection& selection,
                   std::shared_ptr<const BufferMap> buffers, Grant grant, Device device)
    : direction_(direction),
      device_(device),
      buffers_(std::move(buffers)),
      grant_(std::move(grant)) {
  const std::vector<Part>& parts = selection.shape().spec().parts;
  layouts_.resize(parts.size());
  for (const std::uint32_t part : selection.parts()) {
    const std::uint32_t layers = direction == Direction::load ? parts[part].layers : 1;
    layouts_[part] = {selection.offset_of(part), parts[part].size_bytes / layers, layers};
  }
  for (const Item& item : grant_.items) {
    const Layout& layout = layouts_[item.part];
    const std::uint32_t end_layer = std::min(layout.layers, grant_.layers.end);
    layers_ = std::max(layers_, end_layer);
    total_bytes_ += (end_layer - std::min(end_layer, grant_.layers.first)) * layout.layer_bytes;
  }
}

std::uint64_t CopyPlan::piece_bytes(Position at) const {
  const Layout& layout = layouts_[grant_.items[at.item].part];
  return at.layer < layout.layers ? layout.layer_bytes : 0;
}

CopyPlan::Position CopyPlan::next_piece(Position at) const {
  if (at.item + 1 < grant_.items.size()) return {at.layer, at.item + 1, 0};
  return {at.layer + 1, 0, 0};
}

CopyPlan::Chunk CopyPlan::chunk_at(Position from, std::uint64_t most_bytes) const {
  Position to = from;
  std::uint64_t size_bytes = 0;
  for (std::size_t piece = 0; piece < pieces_per_chunk && to != end(); ++piece) {
    const std::uint64_t left_bytes = piece_bytes(to) - to.offset;
    if (left_bytes > most_bytes - size_bytes) {
      // A piece is cut only if it is a chunk's first.
      if (piece == 0) to.offset += size_bytes = most_bytes;
      break;
    }
    size_bytes += left_bytes;
    to = next_piece(to);
  }
  return {from, to, size_bytes};
}

void CopyPlan::resolve(Position from, Position to, std::vector<Run>& runs) const {
  runs.clear();
  for (; from < to; from = next_piece(from)) {
    const bool is_cut = from.layer == to.layer && from.item == to.item;
    const std::uint64_t size_bytes = piece_bytes(from);
    add_runs(from.item, from.layer * size_bytes + from.offset,
             (is_cut ? to.offset : size_bytes) - from.offset, runs);
  }
}

void CopyPlan::add_runs(std::uint32_t item, std::uint64_t offset, std::uint64_t size_bytes,
                        std::vector<Run>& runs) const {
  const Grant::Place& place = grant_.places[item];
  const auto add = [&](const Segment& segment) {
    if (copier_of(segment) != device_) {
      offset += segment.size_bytes;
      return;
    }
    auto* theirs = segment.skipped ? nullptr : static_cast<std::byte*>(segment.data);
    for (std::size_t done = 0; done < segment.size_bytes;) {
      const std::uint64_t within = offset % place.extent_bytes;
      std::byte* ours = grant_.extents[place.first_extent + offset / place.extent_bytes] + within;
      const std::size_t size = std::min(segment.size_bytes - done, place.extent_bytes - within);
      if (direction_ == Direction::save) {
        append(runs, {ours, theirs == nullptr ? nullptr : theirs + done, size, false,
                      grant_.is_borrowed});
      } else if (theirs != nullptr) {
        append(runs, {theirs + done, ours, size, false, grant_.is_borrowed});
      }
      done += size;
      offset += size;
    }
  };
  const Item& which = grant_.items[item];
  buffers_->visit(which.block, layouts_[which.part].block_offset + offset, size_bytes, add);
}

}  // namespace kvactor::core
