#include "core/admission/admission.hpp"

#include "core/assert.hpp"

namespace kvactor::core {

void Admission::enqueue(const Credit& credit) {
  queue(credit.traffic).emplace(credit.id, credit);
  if (credit.traffic == Traffic::retention) ++retentions_;
}

void Admission::dequeue(const Credit& credit) {
  queue(credit.traffic).erase(credit.id);
  if (credit.traffic == Traffic::retention) --retentions_;
}

std::optional<Credit> Admission::admit() {
  if (operations_ >= max_operations_) return std::nullopt;
  Queue& lookups = queue(Traffic::lookup);
  Queue& loads = queue(Traffic::load);
  Queue& saves = queue(Traffic::save);
  const bool saves_turn = !saves.empty() && (loads.empty() || loads_since_save_ >= loads_per_save);

  // A copy that does not fit holds up the copies behind it, or a large one would never run. Lookups
  // need no bytes, so they may overtake it.
  Queue* next = saves_turn ? &saves : &loads;
  if (next->empty() || !fits(next->begin()->second) ||
      (!lookups.empty() && lookups.begin()->first < next->begin()->first)) {
    next = &lookups;
  }
  if (next->empty()) return std::nullopt;

  const Credit credit = next->begin()->second;
  force(credit);
  if (next == &saves) loads_since_save_ = 0;
  if (next == &loads && !saves.empty()) ++loads_since_save_;
  return credit;
}

void Admission::force(const Credit& credit) {
  queue(credit.traffic).erase(credit.id);
  ++operations_;
  bytes_ += credit.bytes;
}

void Admission::give_back(const Credit& credit) {
  KVACTOR_ASSERT(operations_ != 0 && bytes_ >= credit.bytes);
  --operations_;
  bytes_ -= credit.bytes;
  if (credit.traffic == Traffic::retention) --retentions_;
}

bool Admission::fits(const Credit& credit) const {
  return bytes_ == 0 || credit.bytes == 0 ||
         (bytes_ <= max_bytes_ && credit.bytes <= max_bytes_ - bytes_);
}

std::size_t Admission::waiting() const {
  return queues_[0].size() + queues_[1].size() + queues_[2].size();
}

}  // namespace kvactor::core
