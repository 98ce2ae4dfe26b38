#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/model/item.hpp"
#include "core/model/shape.hpp"
#include "kvactor/options.hpp"
#include "kvactor/result.hpp"

namespace kvactor::core {

/// The items of consecutive blocks, at most `batch_items` of them, for one message.
struct Batch {
  std::size_t end_block = 0;
  std::vector<Item> items;
};

/// The parts and blocks that a call is about: its keys, skip mask, part filter and groups, after
/// validation. It owns a copy of them, and shares the cache's shape.
class Selection {
 public:
  static Result<Selection> from(std::shared_ptr<const Shape> shape, std::span<const Key> keys,
                                const Options& options);

  /// Narrows a session's selection to that of one `write` call. `begun` has each block's code from
  /// `begin_write`, and blocks whose code is not `ok` are skipped.
  [[nodiscard]] Result<Selection> narrow(const Options& options, std::span<const Code> begun) const;

  [[nodiscard]] Status check_distinct_keys() const;

  [[nodiscard]] const Shape& shape() const { return *shape_; }
  [[nodiscard]] std::size_t blocks() const { return keys_.size(); }
  [[nodiscard]] Key last_key() const { return keys_.empty() ? Key() : keys_.back(); }
  [[nodiscard]] bool skips(std::size_t block) const {
    return skip_.contains(block) || parts_of(block).empty();
  }

  /// The parts that each block's buffers hold, end to end.
  [[nodiscard]] const PartSet& parts() const { return parts_; }
  /// Those of them that are in the block's group.
  [[nodiscard]] const PartSet& parts_of(std::size_t block) const {
    return group_of_.empty() ? parts_ : groups_[group_of_[block]];
  }
  [[nodiscard]] std::uint64_t block_bytes() const { return block_bytes_; }
  /// Where a part of `parts()` starts in a block's buffers.
  [[nodiscard]] std::uint64_t offset_of(std::uint32_t part) const { return offsets_[part]; }
  [[nodiscard]] std::uint32_t layers() const { return layers_; }
  /// The number of items in the blocks that are not skipped.
  [[nodiscard]] std::size_t items() const;
  /// The total size of the blocks that are not skipped.
  [[nodiscard]] std::uint64_t total_bytes() const;

  /// As many blocks from `first_block` on as one message may carry.
  [[nodiscard]] Batch batch(std::size_t first_block) const;
  /// The items of as many blocks before `end_block` as one message may carry. Empty only if all
  /// those blocks are skipped.
  [[nodiscard]] std::vector<Item> batch_before(std::size_t end_block) const;
  /// The request's chain for eviction, skipped blocks included.
  [[nodiscard]] std::vector<Item> chain() const;

  /// What the caller says about its request, for eviction. `Options` explains each field.
  struct Hints {
    std::optional<bool> reuse;
    bool more_follows = false;
    std::optional<std::size_t> hit_blocks;
  };
  [[nodiscard]] const Hints& hints() const { return hints_; }

 private:
  [[nodiscard]] Batch collect(std::size_t first_block, std::size_t max_items,
                              const Mask& skip) const;
  Status choose_parts(const std::vector<std::string>& names);
  Status choose_groups(const std::vector<std::string>& names);

  std::shared_ptr<const Shape> shape_;
  std::vector<Key> keys_;
  Mask skip_;
  Hints hints_;
  PartSet parts_;
  std::vector<std::uint64_t> offsets_;
  std::uint64_t block_bytes_ = 0;
  std::uint32_t layers_ = 0;
  /// The groups that the call names, each reduced to its parts that are in `parts_`.
  std::vector<PartSet> groups_;
  std::vector<std::uint16_t> group_of_;
};

/// Fails unless the mask can be applied to this many keys.
Status check_mask(const Mask& mask, std::size_t keys);

}  // namespace kvactor::core
