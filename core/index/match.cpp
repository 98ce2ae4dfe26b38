#include "core/index/match.hpp"

namespace kvactor::core {

std::vector<Code> match(std::span<const Item> items, std::span<const Code> parts,
                        std::size_t first_block, std::size_t end_block, Query query) {
  std::vector<Code> blocks(end_block - first_block, Code::skipped);
  bool is_over = false;
  for (std::size_t i = 0; i < items.size(); ++i) {
    const bool is_hit = !is_over && parts[i] == Code::ok;
    is_over = !is_hit && query.kind() == Query::Kind::prefix;
    Code& block = blocks[items[i].block - first_block];
    if (block != Code::miss) block = is_hit ? Code::ok : Code::miss;
  }
  if (query.kind() == Query::Kind::sliding_window) keep_window(blocks, query.window_blocks());
  return blocks;
}

std::vector<Item> hits_in(std::span<const Item> items, std::size_t first_block,
                          std::span<const Code> codes) {
  std::vector<Item> hits;
  for (const Item& item : items) {
    if (codes[item.block - first_block] == Code::ok) hits.push_back(item);
  }
  return hits;
}

std::size_t keep_window(std::span<Code> codes, std::size_t window) {
  std::size_t run = 0;
  std::size_t first = codes.size();
  while (first != 0 && run < window) run = codes[--first] == Code::miss ? 0 : run + 1;
  const std::size_t end = run == window ? first + window : 0;
  for (std::size_t block = 0; block < codes.size(); ++block) {
    if (codes[block] == Code::ok && (block < first || block >= end)) codes[block] = Code::miss;
  }
  return end;
}

}  // namespace kvactor::core
