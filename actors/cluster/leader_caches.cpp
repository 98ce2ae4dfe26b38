#include "actors/cluster/leader_caches.hpp"

#include <utility>

#include "core/cluster/closing.hpp"

namespace kvactor::actors {

void LeaderCache::answer_attaches() {
  if (offers != 0) return;
  for (const Reply<>& answer : std::exchange(attaching, {})) answer({});
}

pb::Offer LeaderCache::offer(const pb::Context& context) const {
  auto message = messages::make<pb::Offer>(messages::addressed(context, identity));
  const std::vector<std::uint64_t>& parts = registry.part_bytes();
  message.mutable_part_bytes()->Add(parts.begin(), parts.end());
  message.set_spec_text(spec_text);
  return message;
}

pb::Dismiss LeaderCache::dismissal() const {
  return messages::make<pb::Dismiss>(messages::addressed({}, identity));
}

pb::Sync LeaderCache::sync(const pb::Context& context,
                           const core::cluster::Registry::Attachment& attachment,
                           const pb::History& history) const {
  auto message = messages::make<pb::Sync>(messages::addressed(context, identity));
  message.set_attachment(attachment.id);
  *message.mutable_history() = history;
  return message;
}

std::vector<const LeaderCache*> dismiss_unused(LeaderCaches& caches, std::uint64_t uses) {
  if (caches.size() < core::cluster::caches_kept) return {};
  std::vector<core::cluster::KeptCache> kept;
  for (auto& [identity, cache] : caches) {
    if (cache.is_dismissed) continue;
    kept.push_back({identity, cache.registry.is_used(), cache.registry.holders().entries() == 0,
                    uses - cache.last_use});
  }
  std::vector<const LeaderCache*> dismissed;
  for (const Key& identity : core::cluster::caches_to_close(std::move(kept))) {
    LeaderCache& cache = caches.at(identity);
    cache.is_dismissed = true;
    dismissed.push_back(&cache);
  }
  return dismissed;
}

void erase_closed(LeaderCaches& caches) {
  std::erase_if(caches, [](const auto& each) {
    const LeaderCache& cache = each.second;
    return cache.is_dismissed && cache.offers == 0 && cache.registry.attachments().empty();
  });
}

}  // namespace kvactor::actors
