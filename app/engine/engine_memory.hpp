#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "kvactor/buffers.hpp"
#include "kvactor/key.hpp"

namespace kvactor::app {

/// An anonymous private mapping, which is page-aligned and already faulted in.
class Mapping {
 public:
  /// Throws if the system refuses.
  explicit Mapping(std::size_t size_bytes);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

/// Stands in for an engine's paged KV memory: one array for each segment of a block, indexed by
/// page. A block's bytes follow from its key, so any load can be checked without keeping a copy.
class EngineMemory {
 public:
  /// Segments differ in size by at most a byte. Requires `0 < segments <= block_bytes`.
  EngineMemory(std::size_t pages, std::size_t block_bytes, std::size_t segments);

  [[nodiscard]] const PagedLayout& layout() const noexcept { return layout_; }
  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return mapping_.bytes(); }
  [[nodiscard]] std::size_t segments() const noexcept { return regions_.size(); }
  [[nodiscard]] std::span<std::byte> segment(std::size_t page, std::size_t index) const noexcept;

  /// Writes the block of `key`, as a prefill would.
  void fill(std::size_t page, Key key);
  /// Overwrites a page, so that a load which copies nothing cannot pass for a good one.
  void poison(std::size_t page);
  /// Whether every byte of the page is that of the block of `key`.
  [[nodiscard]] bool holds(std::size_t page, Key key) const;

 private:
  Mapping mapping_;
  std::vector<Region> regions_;
  PagedLayout layout_;
};

}  // namespace kvactor::app
