#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "core/model/limits.hpp"
#include "core/pool/geometry.hpp"

namespace kvactor::core {

/// How much of a pool each kind of work may keep from eviction. Nothing is set aside in advance.
/// Every limit admits one block of any size, since a larger block could otherwise never be used.
///
/// The limits add up to more than the pool, because most work gives its room back by itself, and
/// whoever finds no room waits for that. Fetches, writes and most loans end by their deadlines.
/// Only these parties can keep room for longer:
///
///     callers, in open write sessions                        1/2
///     neighbours frozen in a save                            1/2, and a block each
///     a disk that hangs, in spills (1/4) and reads (1/8)     3/8
///     neighbours frozen in a load into a GPU, in firm loans  1/8
///
/// So saves have an eighth of the pool whatever a disk and either of the first two do, less what
/// the last read to begin has taken beyond the reads' limit.
class Budget {
 public:
  /// The limit on `reads_bytes`, which is enough to keep a fast disk busy.
  static constexpr std::uint64_t max_reads_bytes = 32_MiB;

  /// `pool_bytes` is `memory.size`.
  explicit Budget(std::uint64_t pool_bytes)
      : pool_bytes_(pool_bytes), slabs_bytes_(Geometry(pool_bytes).data_bytes()) {}

  /// The slots that a write takes at a time. A window is long enough to hide the messages between
  /// two windows, and short enough that a save that is cut off has not evicted much in vain.
  [[nodiscard]] std::uint64_t write_window_bytes() const {
    return std::min<std::uint64_t>(slabs_bytes_ / 4, 256_MiB);
  }
  /// A part goes to disk once its window is published. So above a disk, a save starts with a short
  /// window, and each further one takes less time to copy than the earlier ones take to write.
  [[nodiscard]] static std::uint64_t spilled_window_bytes(std::uint64_t filled_bytes) {
    return std::max<std::uint64_t>(4_MiB, 2 * filled_bytes);
  }
  /// All write sessions together, with the slots that blocks from other hosts arrive in.
  [[nodiscard]] std::uint64_t sessions_bytes() const { return slabs_bytes_ / 2; }
  /// The slots that all neighbours together are filling, and one of them. They stay a neighbour's
  /// for as long as it is frozen.
  [[nodiscard]] std::uint64_t grants_bytes() const { return slabs_bytes_ / 2; }
  [[nodiscard]] std::uint64_t grants_per_node_bytes() const { return slabs_bytes_ / 4; }
  /// A neighbour's next window takes at most half of what is left of `grants_bytes`.
  [[nodiscard]] std::uint64_t grant_window_bytes(std::uint64_t granted_bytes) const {
    const std::uint64_t left_bytes = grants_bytes() - std::min(granted_bytes, grants_bytes());
    return std::min(write_window_bytes(), left_bytes / 2);
  }
  /// A write that finds no room fails instead of waiting if its own chain takes more than this.
  [[nodiscard]] std::uint64_t own_chain_bytes() const { return slabs_bytes_ / 2; }

  /// The parts that callers have retained. They keep no room from a save, which evicts them once
  /// nothing else is left. So these two limits are strict, and admit no block that exceeds them.
  [[nodiscard]] std::uint64_t retained_bytes() const { return slabs_bytes_ / 2; }
  [[nodiscard]] static std::uint64_t retained_blocks(std::uint64_t max_blocks) {
    return max_blocks / 2;
  }

  /// The parts that stay in the pool until they have been written to disk.
  [[nodiscard]] std::uint64_t spills_bytes() const { return slabs_bytes_ / 4; }
  [[nodiscard]] static std::uint64_t spills_parts(std::optional<std::uint64_t> max_blocks) {
    return std::min<std::uint64_t>(batch_items, max_blocks.value_or(UINT64_MAX) / 4);
  }
  /// The slots of one disk's reads in flight, which cannot be cancelled. At this limit no more
  /// begin on that disk.
  [[nodiscard]] std::uint64_t read_slots_bytes(std::uint64_t disks) const {
    return slabs_bytes_ / 8 / disks;
  }
  /// The same for the bytes that are being read into those slots, which may be a few layers of
  /// each.
  [[nodiscard]] std::uint64_t reads_bytes(std::uint64_t disks = 1) const {
    return std::min(read_slots_bytes(disks), max_reads_bytes);
  }
  /// What all loads together are reading from disk, or have read and not yet collected.
  [[nodiscard]] std::uint64_t fetches_bytes() const { return slabs_bytes_ / 2; }
  /// One load's part of `fetches_bytes`.
  [[nodiscard]] std::uint64_t fetch_window_bytes(std::uint64_t disks = 1) const {
    return std::min(fetches_bytes() / 4, std::max<std::uint64_t>(disks, 2) * 2 * max_reads_bytes);
  }
  /// The slots of reads from the store, which are cancelled when no load waits for them.
  [[nodiscard]] std::uint64_t store_reads_bytes() const { return slabs_bytes_ / 4; }
  /// One request to the store.
  [[nodiscard]] std::uint64_t store_range_bytes() const {
    return std::min<std::uint64_t>(pool_bytes_ / 8, 8_MiB);
  }
  /// What a load asks of the store at a time. Nothing pins those blocks until all have arrived.
  [[nodiscard]] std::uint64_t store_window_bytes() const {
    return std::min<std::uint64_t>(pool_bytes_ / 8, 32_MiB);
  }
  [[nodiscard]] static std::size_t store_window_blocks(std::optional<std::uint64_t> max_blocks) {
    return std::clamp<std::uint64_t>(max_blocks.value_or(UINT64_MAX) / 8, 1, batch_items);
  }
  /// A load that is read in the order of its layers needs all its slots at once.
  [[nodiscard]] std::uint64_t layered_fetch_bytes() const { return fetches_bytes() / 4; }
  /// What one prefetch brings in. More would only evict its own first blocks.
  [[nodiscard]] std::uint64_t prefetch_bytes() const { return pool_bytes_ / 2; }

  /// The free slots that parts from other nodes are moving into. At this limit no more moves begin.
  [[nodiscard]] std::uint64_t adoptions_bytes() const { return slabs_bytes_ / 8; }

  /// The blocks that are pinned for all other nodes together, and for one of them.
  [[nodiscard]] std::uint64_t loans_bytes() const { return pool_bytes_ / 2; }
  [[nodiscard]] std::uint64_t loans_per_node_bytes() const { return pool_bytes_ / 4; }
  /// One loan. A node may have two, so that one is prepared while the other is read.
  [[nodiscard]] std::uint64_t one_loan_bytes() const { return loans_per_node_bytes() / 2; }
  /// The loans whose blocks come from the store. Until they have arrived nothing is pinned, and
  /// those loans take nothing of `loans_bytes`.
  [[nodiscard]] std::uint64_t store_loans_bytes() const { return pool_bytes_ / 2; }
  /// The loans that no deadline ends, which are part of `loans_bytes`. Further ones are not firm.
  [[nodiscard]] std::uint64_t firm_loans_bytes() const { return one_loan_bytes(); }
  /// The slots that one link fills at a time. With all its links, one other host has an eighth.
  [[nodiscard]] std::uint64_t link_window_bytes() const {
    return std::min<std::uint64_t>(pool_bytes_ / 8 / max_links_per_node, 8_MiB);
  }

 private:
  std::uint64_t pool_bytes_;
  /// The pool without its generations and without the remainder that is less than a slab.
  std::uint64_t slabs_bytes_;
};

}  // namespace kvactor::core
