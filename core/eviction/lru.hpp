#pragma once

#include <deque>

#include "core/eviction/policy.hpp"

namespace kvactor::core {

/// Evicts the least recently used entry. A chain is aged from its tail, since a block is useless
/// without those before it.
class Lru : public Policy {
 public:
  void insert(EntryId entry) override;
  void erase(EntryId entry) override;
  void record_request(const Request& request) override { protect(request.entries); }
  void protect(std::span<const EntryId> chain) override;
  void offer_victims(absl::FunctionRef<bool(EntryId)> visit) override;

 private:
  struct Link {
    EntryId older = no_entry;
    EntryId newer = no_entry;
  };

  /// Indexed by entry id. A deque grows without moving its elements.
  std::deque<Link> links_;
  EntryId oldest_ = no_entry;
  EntryId newest_ = no_entry;
};

}  // namespace kvactor::core
