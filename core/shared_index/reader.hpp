#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "core/model/item.hpp"
#include "core/shared_index/layout.hpp"

namespace kvactor::core::shared_index {

/// Reads a shared index, on any thread of any process, while its owner changes it. It never writes
/// or waits, and it stays within the index whatever the index contains.
class Reader {
 public:
  /// An entry as it was at one moment.
  struct Seen {
    /// 0 if there was no such entry.
    std::uint64_t label = 0;
    std::uint64_t value = 0;

    [[nodiscard]] bool exists() const { return label != 0; }
    [[nodiscard]] std::uint32_t detail() const { return static_cast<std::uint32_t>(label >> 32U); }
    friend bool operator==(const Seen&, const Seen&) = default;
  };

  /// With an index of another format, every call is in doubt.
  explicit Reader(std::span<std::byte> index);

  /// Returns nothing when in doubt, as when the owner has frozen in the middle of a change.
  [[nodiscard]] std::optional<Seen> find(const Key& key, Name name) const {
    return find(hash_of(key, name), key, name);
  }

  /// The marks for a part that is in the pool, and for one that only the disk has.
  struct Marks {
    std::uint16_t in_pool = 0;
    std::uint16_t on_disk = 0;
  };

  /// Looks up the items whose mark is 0, and marks those that are listed. With `stop_at_miss`, it
  /// ends at the first that is not. Returns false when in doubt. The marks set until then are good.
  bool mark_listed(Tag tag, std::span<const Item> items, std::span<std::uint16_t> marks, Marks mark,
                   bool stop_at_miss) const;

  /// See `Header::cluster_pools`.
  [[nodiscard]] std::uint64_t cluster_pools() const;

 private:
  class Search;

  [[nodiscard]] std::optional<Seen> find(std::uint64_t hash, const Key& key, Name name) const;

  std::byte* index_;
  std::span<Record> records_;
  /// 0 if the index cannot be read.
  unsigned levels_;
};

}  // namespace kvactor::core::shared_index
