#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/pool/grant.hpp"
#include "core/pool/inventory.hpp"
#include "kvactor/result.hpp"

namespace kvactor::core {

/// Decides which parts of a pool move to other nodes, and how much the pool adopts from them.
///
/// A save never waits for a move, so parts move before their room is needed. A pool aims at a
/// margin: room that is free, or holds spare parts, which it can evict at no loss. When writes eat
/// into the margin, the coldest of the pool's own parts are offered to another node. They stay
/// where they are, and become spare once that node has them too.
class Overflow {
 public:
  /// The most parts in one move.
  static constexpr std::size_t move_items = 4096;

  /// `inventory` must outlive this object.
  Overflow(Inventory& inventory, std::optional<std::uint64_t> max_blocks)
      : inventory_(inventory), max_blocks_(max_blocks) {}

  /// Notes that a write or a load has taken slots.
  void note_growth(std::uint64_t size_bytes) { grown_bytes_ += size_bytes; }
  /// Whether `pick` should be called. After `true`, the pool must grow further for the next.
  bool take_need();
  /// Returns up to `most` moves that would restore the margin, the most urgent first. Their parts
  /// are `offered` until `settle` names them.
  std::vector<Move> pick(std::size_t most);
  /// Ends a move. Another node now has the items whose code is `ok`.
  void settle(const Move& move, std::span<const Code> codes);

  /// Whether these items from another node are such as `pick` gives.
  [[nodiscard]] static bool is_move(std::span<const Item> items);
  /// How many of the leading items of a move from another node there is free room for.
  [[nodiscard]] std::size_t room_for(CacheId cache, std::span<const Item> items) const;
  /// Another node relies on this pool for these parts, which it has already.
  void keep(CacheId cache, std::span<const Item> items);

 private:
  struct Room {
    std::uint64_t free_bytes = 0;
    std::uint64_t margin_bytes = 0;
  };

  [[nodiscard]] Room room() const;
  [[nodiscard]] std::uint64_t free_blocks() const;
  /// What the margin lacks, or 0 if that is too little for a move.
  [[nodiscard]] std::uint64_t shortfall_bytes(const Room& now) const;
  std::vector<EntryId> coldest(std::uint64_t size_bytes);

  Inventory& inventory_;
  const std::optional<std::uint64_t> max_blocks_;
  std::uint64_t grown_bytes_ = 0;
};

}  // namespace kvactor::core
