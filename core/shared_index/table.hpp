#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <absl/functional/function_ref.h>

#include "core/devices/host.hpp"
#include "core/shared_index/layout.hpp"

namespace kvactor::core::shared_index {

/// The owner's side of the hash table in a shared index. One actor uses it.
class Table {
 public:
  /// Requires memory that is all zeros, has room for one level, and outlives the table.
  explicit Table(IndexMemory& memory);

  /// Null if there is no such entry.
  [[nodiscard]] const Entry* find(const Key& key, Name name) const;
  /// Adds or changes an entry. Returns false if it is new, and there is no room for it.
  bool put(const Key& key, Name name, std::uint32_t detail, std::uint64_t value);
  void erase(const Key& key, Name name);
  /// Erases the entries of one shard whose names are unwanted. Returns the size of that shard.
  std::size_t erase_if(std::size_t shard, absl::FunctionRef<bool(Name)> is_unwanted);

 private:
  class Change;

  [[nodiscard]] unsigned level_of(std::size_t shard) const;
  [[nodiscard]] std::span<Entry> entries_of(std::size_t shard) const;
  bool grow(std::size_t shard);
  void erase_at(std::size_t shard, std::size_t position);

  IndexMemory& memory_;
  std::byte* const index_;
  std::array<std::size_t, shards> sizes_{};
  /// The number of shards at each level. The memory of the levels below `lowest_level_` is freed.
  std::vector<std::size_t> shards_at_;
  unsigned lowest_level_ = 0;
};

}  // namespace kvactor::core::shared_index
