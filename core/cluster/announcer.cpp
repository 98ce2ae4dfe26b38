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

std::optional<Announcer::Batch> Announcer::next(bool with_inventory, bool is_awaited) {
  with_inventory = with_inventory && inventory_;
  const bool is_level = acknowledged_ == sent_;
  if (is_sending_ || (backlog_.empty() && !with_inventory && is_level)) return std::nullopt;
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
  // A reply also prompts the next batch, if there is more to send.
  batch.needs_reply = is_awaited || !is_level || !is_inventory_acknowledged_ || !backlog_.empty();
  is_sending_ = batch.needs_reply;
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
