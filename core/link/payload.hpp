#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/copy/buffer_access.hpp"
#include "core/model/part_descriptor.hpp"
#include "core/pool/grant.hpp"

namespace kvactor::core::link {

/// The parts whose bytes follow a message on a link, end to end, and where they are on this node.
/// Once a link has it, nobody else touches it until the link has answered.
struct Payload {
  /// A place in the payload's bytes.
  struct Cursor {
    std::size_t item = 0;
    std::uint64_t offset = 0;
  };

  std::vector<Item> items;
  /// The size of each part of the cache.
  std::vector<std::uint64_t> part_bytes;

  /// Slots for the leading items, and what keeps them. A sender reads these unless it has buffers.
  Grant slots{};
  std::shared_ptr<void> lease{};
  /// May be null. A receiver writes to both the slots and the buffers.
  std::shared_ptr<BufferAccess> buffers{};
  /// Whether a sender may leave the slots with its stream. See `Stream::lend`.
  bool is_lent = false;

  /// For each item that has slots, its checksums as far as they are known. A link adds those that
  /// it computes or checks, and then sets `has_new_checksums`.
  std::vector<Checksums> checksums{};
  bool has_new_checksums = false;
  /// Of each item, on the side of its holder. They travel in the message, and not with the bytes.
  std::vector<Origin> origins{};
  /// Set by a receiver if any of the bytes were damaged or could not be copied.
  Code failure = Code::ok;

  [[nodiscard]] std::uint64_t size_of(std::size_t item) const {
    return part_bytes[items[item].part];
  }
  [[nodiscard]] bool is_end(const Cursor& at) const { return at.item == items.size(); }
  /// The size of the piece that begins here. Each piece has a checksum of its own.
  [[nodiscard]] std::uint64_t piece_at(const Cursor& at) const {
    return std::min(size_of(at.item) - at.offset, PartDescriptor::piece_bytes);
  }
  void advance(Cursor& at, std::uint64_t size_bytes) const {
    at.offset += size_bytes;
    while (!is_end(at) && at.offset >= size_of(at.item)) at.offset -= size_of(at.item++);
  }

  /// Calls `visit(address, size_bytes)` for each stretch of the slots that makes up so many bytes
  /// of one item.
  template <class Visit>
  void visit_slots(Cursor at, std::uint64_t size_bytes, Visit visit) const {
    const Grant::Place& place = slots.places[at.item];
    while (size_bytes != 0) {
      const std::uint64_t within = at.offset % place.extent_bytes;
      const std::uint64_t size = std::min(size_bytes, place.extent_bytes - within);
      visit(slots.extents[place.first_extent + at.offset / place.extent_bytes] + within, size);
      at.offset += size;
      size_bytes -= size;
    }
  }

  /// Runs `work`, unless the buffers are no longer there for it.
  template <class Work>
  bool use(Work work) const {
    if (buffers) return buffers->use(work);
    work();
    return true;
  }
};

using PayloadPointer = std::shared_ptr<Payload>;

}  // namespace kvactor::core::link
