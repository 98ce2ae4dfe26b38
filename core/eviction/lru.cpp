#include "core/eviction/lru.hpp"

namespace kvactor::core {

void Lru::insert(EntryId entry) {
  if (entry >= links_.size()) links_.resize(std::size_t{entry} + 1);
  links_[entry] = {newest_, no_entry};
  (newest_ == no_entry ? oldest_ : links_[newest_].newer) = entry;
  newest_ = entry;
}

void Lru::erase(EntryId entry) {
  const Link link = links_[entry];
  (link.older == no_entry ? oldest_ : links_[link.older].newer) = link.newer;
  (link.newer == no_entry ? newest_ : links_[link.newer].older) = link.older;
}

void Lru::protect(std::span<const EntryId> chain) {
  for (std::size_t i = chain.size(); i-- != 0;) {
    if (chain[i] == no_entry) continue;
    erase(chain[i]);
    insert(chain[i]);
  }
}

void Lru::offer_victims(absl::FunctionRef<bool(EntryId)> visit) {
  for (EntryId entry = oldest_; entry != no_entry;) {
    const EntryId next = links_[entry].newer;
    if (!visit(entry)) return;
    entry = next;
  }
}

}  // namespace kvactor::core
