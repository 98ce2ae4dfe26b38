#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <absl/container/inlined_vector.h>

#include "core/pool/grant.hpp"
#include "core/shared_index/neighbours.hpp"
#include "core/shared_index/reader.hpp"
#include "kvactor/report.hpp"

namespace kvactor::core::shared_index {

/// What one call can learn about one cache from the shared indexes on its host, without a message.
/// Wherever it is in doubt it gives no answer, and the call goes to the actors.
///
/// It leaves out every pool that may have missed a reset or a removal that this node knows of.
class View {
 public:
  struct Setup {
    Key identity;
    /// The epoch of the call.
    std::uint64_t epoch = 0;
    /// Null for a node without a pool. It must outlive the view.
    const MappedPool* own = nullptr;
    bool is_in_cluster = false;
    /// The store may have what no index lists. In a cluster, the leader's index tells of one.
    bool has_store = false;
    /// How far this node has followed the cluster's removals, or 0 if it cannot tell.
    std::uint64_t position = 0;
    Neighbours::Pools neighbours{};
  };

  /// 0 for no pool, or else a number for `pool`. The node's own pool has the lowest.
  using Holder = std::uint16_t;

  /// Where some parts lay when they were looked up. No lease keeps them there.
  struct Located {
    Grant grant;
    /// These two have one element for each item of the grant.
    std::vector<Holder> holders{};
    std::vector<Reader::Seen> entries{};
  };

  /// Where the nodes on this host have some parts.
  struct Tiers {
    /// For each item: `memory`, `disk`, or `none` if no index was seen to list it.
    std::vector<Tier> of_items;
    /// The nodes that are sure to lack the items that are in `none`.
    std::vector<cluster::NodeId> read_in_full{};
  };

  explicit View(Setup setup);

  [[nodiscard]] std::size_t pools() const { return listings_.size(); }
  [[nodiscard]] const MappedPool& pool(Holder holder) const { return *listings_[holder - 1].pool; }
  [[nodiscard]] bool is_own(Holder holder) const { return &pool(holder) == setup_.own; }
  /// Whether these are all the pools of the cluster, so that a part that none lists is nowhere.
  [[nodiscard]] bool is_whole() const;

  /// For each item, the first pool whose node has it in memory or on disk. With `stop_at_miss`, the
  /// answers after the first miss mean nothing. Returns nothing if a miss may not be final.
  [[nodiscard]] std::optional<std::vector<Holder>> holders(std::span<const Item> items,
                                                           bool stop_at_miss) const;

  [[nodiscard]] Tiers tiers(std::span<const Item> items) const;

  /// Locates the leading blocks, as long as the first pool that lists each part has it in memory.
  [[nodiscard]] Located locate(std::span<const Item> items,
                               std::span<const std::uint64_t> part_bytes) const;
  /// Whether the slots have held those parts from `locate` until now, so that a copy is good.
  [[nodiscard]] bool is_unchanged(const Located& located) const {
    return is_unchanged(located, 0, located.entries.size());
  }
  /// The same for the items from `first` up to `end`.
  [[nodiscard]] bool is_unchanged(const Located& located, std::size_t first, std::size_t end) const;

 private:
  /// A cache in one index.
  struct Listing {
    const MappedPool* pool = nullptr;
    Reader index;
    /// The cache's entry, and what it had.
    Name name = 0;
    Reader::Seen seen{};

    [[nodiscard]] Tag tag() const { return seen.detail() % tag_limit; }
  };

  void add(const MappedPool& pool, Name name, std::uint64_t wanted);
  bool locate(const Item& item, std::uint64_t size_bytes, Located& located) const;

  Setup setup_;
  absl::InlinedVector<Listing, 2> listings_;
};

}  // namespace kvactor::core::shared_index
