#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/disk/io/part_io.hpp"
#include "core/disk/read/reader.hpp"
#include "core/disk/write/space.hpp"
#include "core/eviction/disk_policy.hpp"

namespace kvactor::core::disk {

/// Saves what the policy keeps of the region that a full disk will drop next, the victim, by
/// copying those records into the open region.
///
/// The open region sets room aside for all that the victim may still need. The rewriter reviews
/// more of the victim only when a spill needs that room, so without spills it does nothing. The
/// victim is dropped only once the copies are durable. They pass through a buffer of the rewriter's
/// own, and take nothing from the pool.
class Rewriter {
 public:
  /// The size of that buffer, unless one part is larger.
  static constexpr std::uint64_t batch_bytes = 8_MiB;

  Rewriter(DiskPolicy& policy, Catalog& catalog, Space& space, Io& io, const Reader& reader)
      : policy_(policy), catalog_(catalog), space_(space), io_(io), reader_(reader) {}

  /// Call this before spills start, and after. Returns whether a spill may have got room.
  bool advance();
  /// Whether an I/O of this disk is the rewriter's.
  [[nodiscard]] static bool owns(const PartIo& io) { return io.own_memory != nullptr; }
  void finished(PartIo& io);
  /// Whether it waits for a durable commit.
  [[nodiscard]] bool needs_sync() const { return job_ && has_copied_all() && !is_synced(); }
  [[nodiscard]] bool is_idle() const { return ios_in_flight_ == 0 && written_.empty(); }
  /// For a shutdown: no more batches begin.
  void stop() { is_stopped_ = true; }

 private:
  struct Kept {
    Position position = nowhere;
    Space::Need need;
  };
  /// The work on one victim.
  struct Job {
    /// The numbers of the victim and of the open region.
    std::uint64_t victim = 0;
    std::uint64_t target = 0;
    std::uint32_t next_cell = 0;
    /// At least what the records from `next_cell` on take.
    Space::Need unreviewed;
    /// The records that are to be copied, and have no room reserved yet.
    std::deque<Kept> kept{};
    Space::Need kept_need{};
    /// How many of the first of those are in the batch that is being read.
    std::size_t being_read = 0;
    /// How many of the target's cells must be synced for all the copies to be durable.
    std::uint32_t copied_cells = 0;
  };

  void follow_space();
  [[nodiscard]] bool is_mostly_kept(const Region& region) const;
  [[nodiscard]] std::optional<CacheId> cache_served_at(Position position) const;
  [[nodiscard]] bool has_copied_all() const;
  [[nodiscard]] bool is_synced() const;
  bool review();
  void start_reads();
  std::span<std::byte> buffer_for(std::uint64_t size_bytes);
  void start_writes();
  std::size_t start_write(std::span<PartIo::Member> members);
  void submit(std::shared_ptr<PartIo> io, Region& region);
  void finish_read(PartIo& io);
  void finish_write(PartIo& io);
  void add_records();

  DiskPolicy& policy_;
  Catalog& catalog_;
  Space& space_;
  Io& io_;
  const Reader& reader_;
  bool is_stopped_ = false;
  std::uint64_t last_open_region_ = 0;
  std::optional<Job> job_;

  // One batch is in flight at a time. It is first read whole, and then written.
  std::shared_ptr<std::byte[]> memory_;  // NOLINT(*-avoid-c-arrays): it is left uninitialised.
  std::span<std::byte> buffer_;
  std::size_t ios_in_flight_ = 0;
  /// The region of the I/Os in flight. A member's id is the position of the record that it copies.
  Region* io_region_ = nullptr;
  std::vector<PartIo::Member> arrived_;
  /// The copies that have no record yet. Each counts as an I/O of its region.
  std::vector<PartIo::Member> written_;
};

}  // namespace kvactor::core::disk
