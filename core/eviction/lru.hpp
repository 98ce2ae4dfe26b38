#pragma once

#include <deque>

#include "core/eviction/policy.hpp"

namespace kvactor::core {

/// Least recently used, with each chain aged from its tail: a block is useless without those before
/// it, so leaves go first.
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

  /// By entry id. A deque grows without moving what it has.
  std::deque<Link> links_;
  EntryId oldest_ = no_entry;
  EntryId newest_ = no_entry;
};

}  // namespace kvactor::core
