#include "core/store/upload_queue.hpp"

namespace kvactor::core::store {

std::size_t UploadQueue::offer(std::span<const Item> items, bool are_new, Index& index,
                               Position position, Time now) {
  std::size_t dropped = 0;
  for (const Item& item : items) {
    // The index may not show yet that a new part's key was removed, so `front` decides about those.
    if (!are_new && index.contains(item)) continue;
    const PartKey part(item);
    const auto known = states_.find(part);
    // A part that has been taken may have been removed since, and now be saved again.
    const bool is_covered = known != states_.end() &&
                            (!are_new || (known->second.sequence != 0 && !known->second.is_taken));
    if (is_covered) continue;
    if (backlog() + left_to_others_.size() >= max_parts) {
      dropped += are_new ? 1 : 0;
    } else if (are_new) {
      enqueue(part, position);
    } else {
      states_[part] = {};
      left_to_others_.emplace_back(now + time_for_others, part);
    }
  }
  return dropped;
}

void UploadQueue::enqueue(const PartKey& part, std::optional<Position> saved_at) {
  states_[part] = {++last_sequence_};
  queued_.push_back({part, last_sequence_, saved_at});
}

void UploadQueue::promote(Time until) {
  for (; !left_to_others_.empty() && left_to_others_.front().first <= until;
       left_to_others_.pop_front()) {
    const PartKey& part = left_to_others_.front().second;
    const auto known = states_.find(part);
    if (known != states_.end() && known->second.sequence == 0) enqueue(part, std::nullopt);
  }
}

std::optional<Time> UploadQueue::next_promotion() const {
  return left_to_others_.empty() ? std::nullopt : std::optional(left_to_others_.front().first);
}

const UploadQueue::Upload* UploadQueue::front(Index& index) {
  while (!queued_.empty()) {
    const Upload& next = queued_.front();
    if (!index.contains({next.part.key, next.part.part})) return &next;
    finish(take());
  }
  return nullptr;
}

UploadQueue::Upload UploadQueue::take() {
  const Upload next = queued_.front();
  queued_.pop_front();
  states_.at(next.part).is_taken = true;
  taken_.insert(taken_.end(), next.sequence);
  return next;
}

void UploadQueue::finish(const Upload& upload) {
  taken_.erase(upload.sequence);
  const auto known = states_.find(upload.part);
  if (known != states_.end() && known->second.sequence == upload.sequence) states_.erase(known);
}

}  // namespace kvactor::core::store
