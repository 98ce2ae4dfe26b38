#include "core/eviction/retention.hpp"

#include <algorithm>
#include <tuple>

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
  if (!retained_.contains(entry) && !has_room_for(part)) return;
  const auto [found, is_new] = retained_.try_emplace(entry, Retained{part});
  Retained& retained = found->second;
  if (is_new) {
    bytes_ += part.bytes;
    if (limits_.blocks) ++blocks_[part.block_digest].retained_parts;
    if (aside_.contains(entry)) unlist(entry);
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

bool Retention::has_room_for(const Part& part) const {
  const bool has_block =
      !limits_.blocks || blocks_.size() < *limits_.blocks || blocks_.contains(part.block_digest);
  return has_block && part.bytes <= limits_.bytes - bytes_;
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
  if (limits_.blocks) leave_block(part.block_digest);
  if (aside_.contains(entry)) overdue_.insert(entry);
}

void Retention::leave_block(std::uint64_t digest) {
  const auto block = blocks_.find(digest);
  if (--block->second.retained_parts != 0) return;
  for (const EntryId companion : block->second.companions) {
    block_of_companion_.erase(companion);
    companions_.erase(companion);
    overdue_.insert(companion);
  }
  blocks_.erase(block);
}

void Retention::unlist(EntryId entry) {
  const auto found = block_of_companion_.find(entry);
  if (found == block_of_companion_.end()) return overdue_.erase(entry);
  auto& of_block = blocks_.find(found->second)->second.companions;
  of_block.erase(std::ranges::find(of_block, entry));
  block_of_companion_.erase(found);
  companions_.erase(entry);
}

void Retention::set_aside_with(EntryId entry, EntryId retained_part) {
  aside_.insert(entry).second ? policy_->erase(entry) : unlist(entry);
  const std::uint64_t digest = retained_.at(retained_part).part.block_digest;
  blocks_[digest].companions.push_back(entry);
  block_of_companion_.emplace(entry, digest);
  companions_.insert(entry);
  ++set_asides_in_search_;
}

bool Retention::take_from_aside(EntryId entry) {
  if (aside_.empty() || aside_.erase(entry) == 0) return false;
  if (!is_retained(entry)) unlist(entry);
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
  std::ignore = search(Unit::part, visit);
}

bool Retention::search(Unit unit, absl::FunctionRef<bool(EntryId)> visit) {
  set_asides_in_search_ = 0;
  bool wants_more = true;
  const auto goes_on = [&] { return wants_more && set_asides_in_search_ < set_asides_per_search; };
  const auto offer = [&](EntryId entry) {
    wants_more = visit(entry);
    return goes_on();
  };
  overdue_.offer_victims(offer);
  if (goes_on() && unit == Unit::part) companions_.offer_victims(offer);
  if (!goes_on()) return !wants_more;
  if (retained_.empty()) {
    policy_->offer_victims(visit);
    return true;
  }

  policy_->offer_victims([&](EntryId entry) {
    if (!is_retained(entry)) return offer(entry);
    aside_.insert(entry);
    policy_->erase(entry);
    ++set_asides_in_search_;
    return goes_on();
  });
  if (!goes_on()) return !wants_more;
  for (auto next = order_.begin(); wants_more && next != order_.end();) {
    wants_more = visit(std::get<EntryId>(*next++));
  }
  return true;
}

}  // namespace kvactor::core
