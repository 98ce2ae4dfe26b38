#include "core/cluster/announcer.hpp"

#include <algorithm>

#include "core/model/limits.hpp"

namespace kvactor::core::cluster {

Announcer::Announcer(Directory& directory) : directory_(directory) {
  directory_.set_journal(&backlog_);
}

Announcer::~Announcer() {
  directory_.set_journal(nullptr);
}

std::optional<Announcer::Batch> Announcer::next(bool with_inventory) {
  with_inventory = with_inventory && inventory_;
  if (is_sending_ || (backlog_.empty() && !with_inventory)) return std::nullopt;
  const auto end = backlog_.begin() + std::min<std::ptrdiff_t>(std::ssize(backlog_), batch_items);
  Batch batch{sequence_++, {backlog_.begin(), end}};
  backlog_.erase(backlog_.begin(), end);
  sent_ += batch.changes.size();
  // The inventory gets room only once every change has been sent, so no older change can arrive
  // after an entry of the inventory.
  const auto add = [&](const Item& item) { batch.changes.push_back({item.key, item.part, 1}); };
  if (with_inventory && !directory_.list(*inventory_, batch_items - batch.changes.size(), add)) {
    inventory_.reset();
  }
  is_sending_ = true;
  return batch;
}

void Announcer::acknowledge() {
  is_sending_ = false;
  acknowledged_ = sent_;
  is_inventory_acknowledged_ = !inventory_;
}

void Announcer::forget() {
  sent_ += backlog_.size();
  backlog_.clear();
  if (!is_sending_) acknowledged_ = sent_;
}

}  // namespace kvactor::core::cluster
