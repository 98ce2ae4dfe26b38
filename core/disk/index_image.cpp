#include "core/disk/index_image.hpp"

#include <algorithm>

namespace kvactor::core::disk {

std::span<const Cell> IndexImage::run(std::uint32_t first, std::uint32_t count,
                                      std::vector<Cell>& buffer) const {
  count = std::min(count, size_ - first);
  if (first % chunk_cells + count <= chunk_cells) return {address(first), count};
  buffer.clear();
  for (std::uint32_t index = first; index < first + count; ++index)
    buffer.push_back(*address(index));
  return buffer;
}

void IndexImage::resize(std::uint32_t cells) {
  const std::size_t chunks = divide_up(cells, chunk_cells);
  while (chunks_.size() < chunks) chunks_.emplace_back(chunk_cells * sizeof(Cell));
  if (cells < size_) {
    chunks_.resize(chunks);
    const auto pages = static_cast<std::uint32_t>(divide_up(cells, cells_per_page));
    dirty.erase(dirty.lower_bound(pages), dirty.end());
  }
  size_ = cells;
}

void IndexImage::set(std::uint32_t index, const Cell& cell) {
  *address(index) = cell;
  const std::uint32_t page = index / cells_per_page;
  if (dirty.empty() || *dirty.rbegin() != page) dirty.insert(dirty.end(), page);
}

std::span<std::byte> IndexImage::bytes_from(std::uint32_t page) const {
  const std::uint32_t first = page * cells_per_page;
  return chunks_[first / chunk_cells].bytes().subspan(first % chunk_cells * sizeof(Cell));
}

}  // namespace kvactor::core::disk
