#include "core/eviction/retention.hpp"

#include <algorithm>

namespace kvactor::core {

Time Retention::Retained::expiry() const {
  Time latest = merged_expiry;
  for (const Hold& hold : holds) latest = std::max(latest, hold.expiry);
  return latest;
}

Retention::Rank Retention::rank_of(EntryId entry, const Retained& retained) {
  return {retained.expiry(), -std::int64_t{retained.part.depth}, entry};
}

void Retention::retain(EntryId entry, const Part& part, RetainerId retainer, Time expiry,
                       Time now) {
  const auto [found, is_new] = retained_.try_emplace(entry, Retained{part});
  Retained& retained = found->second;
  if (is_new) {
    bytes_ += part.bytes;
    if (limits_.blocks) ++blocks_[part.block_digest];
    if (aside_.contains(entry)) overdue_.erase(entry);
  } else {
    order_.erase(rank_of(entry, retained));
    retained.part.depth = part.depth;
  }

  auto& holds = retained.holds;
  if (auto* own = std::ranges::find(holds, retainer, &Hold::retainer); own != holds.end()) {
    own->expiry = std::max(own->expiry, expiry);
  } else if (auto* soonest = std::ranges::min_element(holds, {}, &Hold::expiry);
             holds.size() == max_retainers || (!holds.empty() && soonest->expiry <= now)) {
    retained.merged_expiry = std::max(retained.merged_expiry, std::min(soonest->expiry, expiry));
    if (soonest->expiry < expiry) *soonest = {retainer, expiry};
  } else {
    holds.push_back({retainer, expiry});
  }
  order_.insert(rank_of(entry, retained));
}

bool Retention::is_over_limits() const {
  return bytes_ > limits_.bytes || blocks_.size() > limits_.blocks.value_or(0);
}

void Retention::enforce_limits() {
  while (is_over_limits()) end(std::get<EntryId>(*order_.begin()));
}

void Retention::release(EntryId entry, RetainerId retainer, Time now) {
  const auto found = retained_.find(entry);
  if (found == retained_.end()) return;
  Retained& retained = found->second;
  const auto* own = std::ranges::find(retained.holds, retainer, &Hold::retainer);
  if (own == retained.holds.end()) return;
  order_.erase(rank_of(entry, retained));
  retained.holds.erase(own);
  if (retained.expiry() <= now) return end(entry);
  order_.insert(rank_of(entry, retained));
}

void Retention::expire(Time now, std::size_t most) {
  for (; most != 0 && next_expiry().value_or(Time::max()) <= now; --most) {
    end(std::get<EntryId>(*order_.begin()));
  }
}

void Retention::end(EntryId entry) {
  const auto ended = retained_.extract(entry);
  const Part& part = ended.mapped().part;
  order_.erase(rank_of(entry, ended.mapped()));
  bytes_ -= part.bytes;
  if (limits_.blocks && --blocks_[part.block_digest] == 0) blocks_.erase(part.block_digest);
  if (aside_.contains(entry)) overdue_.insert(entry);
}

bool Retention::take_from_aside(EntryId entry) {
  if (aside_.empty() || aside_.erase(entry) == 0) return false;
  if (!is_retained(entry)) overdue_.erase(entry);
  return true;
}

void Retention::put_back(std::span<const EntryId> chain) {
  for (std::size_t i = chain.size(); i-- != 0 && !aside_.empty();) {
    if (take_from_aside(chain[i])) policy_->insert(chain[i]);
  }
}

void Retention::erase(EntryId entry) {
  if (!take_from_aside(entry)) policy_->erase(entry);
  if (is_retained(entry)) end(entry);
}

void Retention::record_request(const Request& request) {
  put_back(request.entries);
  policy_->record_request(request);
}

void Retention::protect(std::span<const EntryId> chain) {
  put_back(chain);
  policy_->protect(chain);
}

void Retention::offer_victims(absl::FunctionRef<bool(EntryId)> visit) {
  bool goes_on = true;
  overdue_.offer_victims([&](EntryId entry) { return goes_on = visit(entry); });
  if (!goes_on) return;
  if (retained_.empty()) return policy_->offer_victims(visit);

  policy_->offer_victims([&](EntryId entry) {
    if (!is_retained(entry)) return goes_on = visit(entry);
    aside_.insert(entry);
    policy_->erase(entry);
    return true;
  });
  for (auto next = order_.begin(); goes_on && next != order_.end();) {
    goes_on = visit(std::get<EntryId>(*next++));
  }
}

}  // namespace kvactor::core
