#include "core/eviction/adaptive/history.hpp"

#include <utility>

namespace kvactor::core::adaptive {

GhostId GhostHistory::find(std::uint64_t fingerprint) const {
  return index_.find(fingerprint,
                     [&](GhostId id) { return ghosts_[id].fingerprint == fingerprint; });
}

GhostId GhostHistory::add(std::uint64_t fingerprint) {
  index_.make_room(fingerprint);
  if (unused_ == no_ghost) {
    ghosts_.emplace_back();
    unused_ = static_cast<GhostId>(ghosts_.size() - 1);
  }
  const GhostId id = std::exchange(unused_, ghosts_[unused_].newer);
  ghosts_[id] = {.fingerprint = fingerprint};
  index_.insert(fingerprint, id);
  link(id);
  ++size_;
  return id;
}

void GhostHistory::renew(GhostId id, const Ghost& ghost) {
  count(ghosts_[id], -1);
  unlink(id);
  ghosts_[id] = ghost;
  link(id);
  count(ghost, +1);
}

void GhostHistory::leave_pool(GhostId id) {
  Ghost& ghost = ghosts_[id];
  count(ghost, -1);
  ghost.entry = no_entry;
  count(ghost, +1);
}

void GhostHistory::forget(GhostId id) {
  Ghost& ghost = ghosts_[id];
  count(ghost, -1);
  unlink(id);
  index_.erase(ghost.fingerprint, id);
  ghost.newer = std::exchange(unused_, id);
  --size_;
}

void GhostHistory::trim_shadow(std::size_t steps) {
  for (; steps != 0 && blocks_in_shadow_ > blocks_in_pool_; --steps) {
    Ghost& ghost = ghosts_[shadow_from_];
    count(ghost, -1);
    ghost.in_shadow = false;
    count(ghost, +1);
    horizon_ = ghost.used;
    shadow_from_ = ghost.newer;
  }
}

void GhostHistory::count(const Ghost& ghost, int sign) {
  const std::int64_t blocks = sign * ghost.blocks();
  if (ghost.in_shadow) blocks_in_shadow_ += blocks;
  if (ghost.entry != no_entry) {
    ghosts_in_pool_ += static_cast<std::size_t>(sign);
    blocks_in_pool_ += blocks;
  } else if (ghost.in_shadow) {
    blocks_missing_ += blocks;
  }
}

void GhostHistory::link(GhostId id) {
  Ghost& ghost = ghosts_[id];
  ghost.older = newest_;
  ghost.newer = no_ghost;
  (newest_ == no_ghost ? oldest_ : ghosts_[newest_].newer) = id;
  newest_ = id;
  if (shadow_from_ == no_ghost) shadow_from_ = id;
}

void GhostHistory::unlink(GhostId id) {
  const Ghost& ghost = ghosts_[id];
  if (shadow_from_ == id) shadow_from_ = ghost.newer;
  (ghost.older == no_ghost ? oldest_ : ghosts_[ghost.older].newer) = ghost.newer;
  (ghost.newer == no_ghost ? newest_ : ghosts_[ghost.newer].older) = ghost.older;
}

}  // namespace kvactor::core::adaptive
