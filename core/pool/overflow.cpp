#include "core/pool/overflow.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace kvactor::core {
namespace {

/// The margin is half of the pool, since one window of a save may take a quarter. These bound it.
constexpr std::uint64_t max_margin_bytes = 4_GiB;
constexpr std::uint64_t max_margin_parts = 65'536;
/// Parts are picked when the margin lacks one of its steps. Picking walks past the spare parts, so
/// small steps would cost much.
constexpr std::uint64_t steps_per_margin = 8;
/// A part is spare only when its whole move has ended, so moves are much smaller than the margin.
constexpr std::uint64_t moves_per_margin = 4;
constexpr std::uint64_t max_move_bytes = 64_MiB;

constexpr std::uint64_t remainder_of(std::uint64_t whole, std::uint64_t taken) {
  return whole - std::min(whole, taken);
}

}  // namespace

std::uint64_t Overflow::free_blocks() const {
  // Each part that is being filled may be one more block.
  return remainder_of(max_blocks_.value_or(UINT64_MAX),
                      inventory_.blocks() + inventory_.filling_entries());
}

Overflow::Room Overflow::room() const {
  const SlabAllocator& allocator = inventory_.allocator();
  std::uint64_t capacity_bytes = allocator.geometry().data_bytes();
  std::uint64_t free_bytes = allocator.free_slabs() * allocator.geometry().slab_bytes();
  const std::uint64_t used_bytes = inventory_.used_bytes();
  if (used_bytes == 0) return {free_bytes, 0};
  if (max_blocks_ && inventory_.blocks() != 0) {
    const std::uint64_t block_bytes =
        used_bytes / (inventory_.blocks() + inventory_.filling_entries());
    capacity_bytes = std::min(capacity_bytes / block_bytes, *max_blocks_) * block_bytes;
    if (free_blocks() <= free_bytes / block_bytes) free_bytes = free_blocks() * block_bytes;
  }
  // A pool that has only adopted parts needs no margin.
  return {free_bytes, std::min({capacity_bytes / 2, max_margin_bytes,
                                used_bytes / inventory_.entries() * max_margin_parts,
                                used_bytes - inventory_.used_bytes(Role::adopted)})};
}

std::uint64_t Overflow::shortfall_bytes(const Room& now) const {
  const std::uint64_t lacking_bytes =
      remainder_of(now.margin_bytes, now.free_bytes + inventory_.used_bytes(Role::spare) +
                                         inventory_.used_bytes(Role::offered));
  return lacking_bytes < now.margin_bytes / steps_per_margin ? 0 : lacking_bytes;
}

bool Overflow::take_need() {
  if (grown_bytes_ == 0) return false;
  const Room now = room();
  if (grown_bytes_ < now.margin_bytes / steps_per_margin || shortfall_bytes(now) == 0) return false;
  grown_bytes_ = 0;
  return true;
}

/// Returns the own parts among the next victims that take so many bytes.
std::vector<EntryId> Overflow::coldest(std::uint64_t size_bytes) {
  std::vector<EntryId> found;
  if (size_bytes == 0) return found;
  std::uint64_t steps_left = 2 * max_margin_parts;
  inventory_.policy().offer_victims([&](EntryId id) {
    // Retained parts come last. They stay, since their retention would not move with them.
    if (inventory_.policy().is_retained(id)) return false;
    const Role role = inventory_[id].role;
    if (role != Role::spare && role != Role::offered) {
      size_bytes = remainder_of(size_bytes, inventory_.slots_bytes(id));
      if (role == Role::own && inventory_.is_current(id)) found.push_back(id);
    }
    return size_bytes != 0 && --steps_left != 0;
  });
  return found;
}

std::vector<Move> Overflow::pick(std::size_t most) {
  const Room now = room();
  const std::uint64_t move_bytes = std::min(now.margin_bytes / moves_per_margin, max_move_bytes);
  std::vector<Move> moves;
  // For each cache and part, the index of its last move.
  std::map<std::pair<CacheId, std::uint32_t>, std::size_t> last_moves;
  for (const EntryId id : coldest(shortfall_bytes(now))) {
    const Inventory::Entry& entry = inventory_[id];
    const std::uint32_t part = entry.part;
    const std::uint64_t most_items =
        std::clamp<std::uint64_t>(move_bytes / inventory_.slots_bytes(id), 1, move_items);
    std::size_t& last = last_moves.try_emplace({entry.cache, part}, SIZE_MAX).first->second;
    if (last == SIZE_MAX || moves[last].items.size() == most_items) {
      if (moves.size() == most) continue;
      last = moves.size();
      moves.push_back({entry.cache, {}});
    }
    moves[last].items.push_back({entry.key, part});
    moves[last].origins.push_back(inventory_.origin(id));
    inventory_.set_role(id, Role::offered);
  }
  for (Move& move : moves) {
    std::ranges::reverse(move.items);
    std::ranges::reverse(move.origins);
    for (std::uint32_t i = 0; i < move.items.size(); ++i) move.items[i].block = i;
  }
  return moves;
}

void Overflow::settle(const Move& move, std::span<const Code> codes) {
  const std::vector<EntryId> entries = inventory_.find(move.cache, move.items);
  for (std::size_t i = entries.size(); i-- != 0;) {
    if (entries[i] == no_entry || inventory_[entries[i]].role != Role::offered) continue;
    const bool has_moved = i < codes.size() && codes[i] == Code::ok;
    inventory_.set_role(entries[i], has_moved ? Role::spare : Role::own);
  }
}

bool Overflow::is_move(std::span<const Item> items) {
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (items[i].block != i || items[i].part != items.front().part) return false;
  }
  return !items.empty() && items.size() <= move_items;
}

/// A pool keeps half of its margin free for its own writes.
std::size_t Overflow::room_for(CacheId cache, std::span<const Item> items) const {
  const Room now = room();
  const std::uint64_t room_bytes = remainder_of(now.free_bytes, now.margin_bytes / 2);
  return static_cast<std::size_t>(
      std::min<std::uint64_t>({room_bytes / inventory_.slots_bytes(cache, items.front().part),
                               free_blocks(), items.size()}));
}

void Overflow::keep(CacheId cache, std::span<const Item> items) {
  for (const EntryId id : inventory_.find(cache, items)) {
    if (id != no_entry && inventory_[id].role != Role::own) inventory_.set_role(id, Role::adopted);
  }
}

}  // namespace kvactor::core
