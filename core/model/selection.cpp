#include "core/model/selection.hpp"

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>

#include <absl/container/flat_hash_map.h>

#include "core/index/key_table.hpp"
#include "core/model/limits.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::core {
namespace {

PartSet intersection(const PartSet& left, const PartSet& right) {
  PartSet both;
  std::ranges::set_intersection(left, right, std::back_inserter(both));
  return both;
}

Status unknown_name(const std::string& name) {
  return refuse(Code::invalid_argument, "the cache has no part or group named '{}'", name);
}

}  // namespace

Status check_mask(const Mask& mask, std::size_t keys) {
  if (mask.fits(keys)) return {};
  return refuse(Code::invalid_argument, "the skip mask does not fit the {} keys", keys);
}

Result<Selection> Selection::from(std::shared_ptr<const Shape> shape, std::span<const Key> keys,
                                  const Options& options) {
  if (Status status = check_limit("keys", keys.size(), max_keys); !status) return status;
  if (Status status = check_mask(options.skip, keys.size()); !status) return status;
  Selection selection;
  selection.shape_ = std::move(shape);
  selection.keys_.assign(keys.begin(), keys.end());
  selection.skip_ = options.skip;
  selection.hints_ = {options.reuse, options.more_follows, options.hit_blocks};
  if (options.hit_blocks > keys.size()) selection.hints_.hit_blocks = keys.size();
  if (Status status = selection.choose_parts(options.parts); !status) return status;
  if (Status status = selection.choose_groups(options.groups); !status) return status;
  return selection;
}

Result<Selection> Selection::narrow(const Options& options, std::span<const Code> begun) const {
  if (Status status = check_mask(options.skip, blocks()); !status) return status;
  if (!options.groups.empty()) {
    return refuse(Code::invalid_argument, "a write's groups are those given to begin_write");
  }
  Selection narrowed = *this;
  if (!options.parts.empty()) {
    if (Status status = narrowed.choose_parts(options.parts); !status) return status;
    for (const std::uint32_t part : narrowed.parts_) {
      if (std::ranges::binary_search(parts_, part)) continue;
      return refuse(Code::invalid_argument, "the session was not begun for part '{}'",
                    shape_->spec().parts[part].name);
    }
    for (PartSet& group : narrowed.groups_) group = intersection(group, narrowed.parts_);
  }
  std::vector<bool> skip(blocks());
  for (std::size_t block = 0; block < blocks(); ++block) {
    skip[block] = begun[block] != Code::ok || options.skip.contains(block);
  }
  narrowed.skip_ = std::move(skip);
  return narrowed;
}

Status Selection::choose_parts(const std::vector<std::string>& names) {
  const std::vector<Part>& all = shape_->spec().parts;
  std::vector<bool> chosen(all.size(), names.empty());
  for (const std::string& name : names) {
    const PartSet* named = shape_->find(name);
    if (named == nullptr) return unknown_name(name);
    for (const std::uint32_t part : *named) chosen[part] = true;
  }
  parts_.clear();
  offsets_.assign(all.size(), 0);
  block_bytes_ = 0;
  layers_ = 0;
  for (std::uint32_t part = 0; part < all.size(); ++part) {
    if (!chosen[part]) continue;
    parts_.push_back(part);
    offsets_[part] = block_bytes_;
    block_bytes_ += all[part].size_bytes;
    layers_ = std::max(layers_, all[part].layers);
  }
  return {};
}

Status Selection::choose_groups(const std::vector<std::string>& names) {
  if (!names.empty() && names.size() != blocks()) {
    return refuse(Code::invalid_argument, "there are {} keys but {} group names", blocks(),
                  names.size());
  }
  std::map<const PartSet*, std::uint16_t> seen;
  group_of_.reserve(names.size());
  for (const std::string& name : names) {
    const PartSet* named = shape_->find(name);
    if (named == nullptr) return unknown_name(name);
    const auto [group, is_new] = seen.emplace(named, groups_.size());
    if (is_new) groups_.push_back(intersection(*named, parts_));
    group_of_.push_back(group->second);
  }
  return {};
}

Status Selection::check_distinct_keys() const {
  absl::flat_hash_map<Key, std::uint32_t, KeyHash> positions;
  positions.reserve(blocks());
  for (std::uint32_t block = 0; block < blocks(); ++block) {
    if (skips(block)) continue;
    const auto [first, is_new] = positions.emplace(keys_[block], block);
    if (is_new) continue;
    return refuse(Code::invalid_argument, "duplicate key: blocks {} and {} have the same one",
                  first->second, block);
  }
  return {};
}

std::size_t Selection::items() const {
  std::size_t total = 0;
  for (std::size_t block = 0; block < blocks(); ++block)
    total += skips(block) ? 0 : parts_of(block).size();
  return total;
}

std::uint64_t Selection::total_bytes() const {
  std::uint64_t total = 0;
  for (std::size_t block = 0; block < blocks(); ++block) total += skips(block) ? 0 : block_bytes_;
  return total;
}

Batch Selection::batch(std::size_t first_block) const {
  return collect(first_block, batch_items, skip_);
}

std::vector<Item> Selection::batch_before(std::size_t end_block) const {
  std::size_t first_block = end_block;
  std::size_t count = 0;
  for (std::size_t block = end_block; block-- != 0;) {
    if (skips(block)) continue;
    if (count + parts_of(block).size() > batch_items) break;
    count += parts_of(block).size();
    first_block = block;
  }
  if (count == 0) return {};
  return collect(first_block, count, skip_).items;
}

std::vector<Item> Selection::chain() const {
  return collect(0, chain_items, Mask()).items;
}

Batch Selection::collect(std::size_t first_block, std::size_t max_items, const Mask& skip) const {
  std::vector<Item> items(std::min(max_items, (blocks() - first_block) * parts_.size()));
  std::size_t count = 0;
  std::size_t block = first_block;
  // Field by field: a whole Item would be built on the stack, and reading it back stalls.
  const auto add = [&, keys = keys_.data(), out = items.data()](std::uint32_t part) {
    Item& item = out[count++];
    item.key = keys[block];
    item.part = part;
    item.block = static_cast<std::uint32_t>(block);
  };
  if (parts_.size() == 1 && group_of_.empty() && skip.fits(0)) {
    for (const std::uint32_t part = parts_[0]; count < items.size(); ++block) add(part);
  }
  for (; block < blocks(); ++block) {
    if (skip.contains(block)) continue;
    const PartSet& parts = parts_of(block);
    if (count + parts.size() > max_items) break;
    std::ranges::for_each(parts, add);
  }
  items.resize(count);
  return {block, std::move(items)};
}

}  // namespace kvactor::core
