#pragma once

#include <cstddef>
#include <cstdint>
#include <set>
#include <span>
#include <vector>

#include "core/disk/format.hpp"
#include "core/disk/io/pages.hpp"

namespace kvactor::core::disk {

/// The contents that an index file should have, byte for byte. Any page can be written again from
/// here, so the file is never read in order to change it.
class IndexImage {
 public:
  static constexpr std::uint32_t chunk_cells = 2048;

  [[nodiscard]] std::uint32_t size() const { return size_; }
  [[nodiscard]] const Cell& operator[](std::uint32_t index) const { return *address(index); }

  /// Up to `count` cells from `first` on. They are copied to `buffer` if they lie in two chunks.
  std::span<const Cell> run(std::uint32_t first, std::uint32_t count,
                            std::vector<Cell>& buffer) const;

  /// New cells are blank. Cells that are cut off must be blank too.
  void resize(std::uint32_t cells);
  void set(std::uint32_t index, const Cell& cell);

  /// The bytes from this page to the end of its chunk.
  [[nodiscard]] std::span<std::byte> bytes_from(std::uint32_t page) const;

  /// Pages that may differ from the file's.
  std::set<std::uint32_t> dirty;

 private:
  [[nodiscard]] Cell* address(std::uint32_t index) const {
    return reinterpret_cast<Cell*>(chunks_[index / chunk_cells].bytes().data()) +
           index % chunk_cells;
  }

  std::vector<Pages> chunks_;
  std::uint32_t size_ = 0;
};

}  // namespace kvactor::core::disk
