#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kvactor/result.hpp"

// What the runtime needs from the machine. `backends` implements these, and tests replace them.

namespace kvactor::core {

enum class Direction : std::uint8_t { load, save };

/// One contiguous copy.
struct Run {
  std::byte* to = nullptr;
  /// Null stands for zeros.
  const std::byte* from = nullptr;
  std::size_t size_bytes = 0;
  /// The run spans several segments, which may belong to different allocations.
  bool is_merged = false;
  /// The runtime's end of the run is host memory outside the node's own pool.
  bool is_borrowed = false;
};

/// Copies between the pool and callers' host memory. Several lanes call it at once.
class Copier {
 public:
  virtual ~Copier() = default;

  /// Copies the runs. On return the bytes are visible to any thread that this one signals next.
  /// `job_bytes` is the size of the whole copy that these runs are a chunk of.
  virtual Code copy(std::span<const Run> runs, std::uint64_t job_bytes) noexcept = 0;
};

/// The address space of a pool's shared index, of which only the parts in use take memory.
class IndexMemory {
 public:
  virtual ~IndexMemory() = default;

  /// It starts out as zeros. Only the pool's owner can write to it.
  [[nodiscard]] virtual std::span<std::byte> bytes() const = 0;
  /// Gives a stretch memory before its first use. Returns false if the host has none. With
  /// `on_huge_pages`, it may give memory to the whole huge pages around the stretch.
  virtual bool commit(std::span<std::byte> /*stretch*/, bool /*on_huge_pages*/) { return true; }
  /// Frees a stretch of whole pages, which then reads as zeros.
  virtual void discard(std::span<std::byte> /*stretch*/) {}
  /// See `PoolMemory::descriptor`.
  [[nodiscard]] virtual int descriptor() const { return -1; }
};

/// The memory behind a node's pool.
class PoolMemory {
 public:
  virtual ~PoolMemory() = default;

  /// The memory is aligned to a page, and starts out as zeros.
  [[nodiscard]] virtual std::span<std::byte> bytes() const = 0;

  /// False for a neighbour's pool that this node only reads.
  [[nodiscard]] virtual bool is_writable() const { return true; }
  /// Null if the pool has no shared index. It lasts as long as the pool.
  [[nodiscard]] virtual IndexMemory* index() const { return nullptr; }

  /// Faults in the next stretch, without changing it. Returns false when there is no more to do.
  virtual bool fault_in_next() = 0;
  /// Faults in all that is left of the first `size_bytes`. Any thread may call this and
  /// `fault_in_next`.
  virtual void fault_in_front(std::size_t /*size_bytes*/) {}

  /// The descriptor with which another process can map the memory, or -1.
  [[nodiscard]] virtual int descriptor() const { return -1; }
};

}  // namespace kvactor::core
