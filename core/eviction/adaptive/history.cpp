#include "core/eviction/adaptive/history.hpp"

#include <utility>

namespace kvactor::core::adaptive {

MarkId History::find(std::uint64_t fingerprint) const {
  return index_.find(fingerprint, [&](MarkId id) { return marks_[id].fingerprint == fingerprint; });
}

MarkId History::add(std::uint64_t fingerprint) {
  index_.make_room(fingerprint);
  if (unused_ == no_mark) {
    marks_.emplace_back();
    unused_ = static_cast<MarkId>(marks_.size() - 1);
  }
  const MarkId id = std::exchange(unused_, marks_[unused_].newer);
  marks_[id] = {.fingerprint = fingerprint};
  index_.insert(fingerprint, id);
  link(id);
  ++size_;
  return id;
}

void History::renew(MarkId id, const Mark& mark) {
  count(marks_[id], -1);
  unlink(id);
  marks_[id] = mark;
  link(id);
  count(mark, +1);
}

void History::leave_pool(MarkId id) {
  Mark& mark = marks_[id];
  count(mark, -1);
  mark.entry = no_entry;
  count(mark, +1);
}

void History::forget(MarkId id) {
  Mark& mark = marks_[id];
  count(mark, -1);
  unlink(id);
  index_.erase(mark.fingerprint, id);
  mark.newer = std::exchange(unused_, id);
  --size_;
}

void History::trim_shadow(std::size_t steps) {
  for (; steps != 0 && blocks_in_shadow_ > blocks_in_pool_; --steps) {
    Mark& mark = marks_[shadow_from_];
    count(mark, -1);
    mark.in_shadow = false;
    count(mark, +1);
    horizon_ = mark.used;
    shadow_from_ = mark.newer;
  }
}

void History::count(const Mark& mark, int sign) {
  const std::int64_t blocks = sign * mark.blocks();
  if (mark.in_shadow) blocks_in_shadow_ += blocks;
  if (mark.entry != no_entry) {
    marks_in_pool_ += static_cast<std::size_t>(sign);
    blocks_in_pool_ += blocks;
  } else if (mark.in_shadow) {
    blocks_missing_ += blocks;
  }
}

void History::link(MarkId id) {
  Mark& mark = marks_[id];
  mark.older = newest_;
  mark.newer = no_mark;
  (newest_ == no_mark ? oldest_ : marks_[newest_].newer) = id;
  newest_ = id;
  if (shadow_from_ == no_mark) shadow_from_ = id;
}

void History::unlink(MarkId id) {
  const Mark& mark = marks_[id];
  if (shadow_from_ == id) shadow_from_ = mark.newer;
  (mark.older == no_mark ? oldest_ : marks_[mark.older].newer) = mark.newer;
  (mark.newer == no_mark ? newest_ : marks_[mark.newer].older) = mark.older;
}

}  // namespace kvactor::core::adaptive
