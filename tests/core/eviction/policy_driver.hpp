#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "core/eviction/policy.hpp"

namespace kvactor::test {

/// Plays the pool's part towards a policy, and knows what is in it.
class PolicyDriver {
 public:
  using EntryId = core::EntryId;

  struct Chain {
    core::CacheId cache = 0;
    std::vector<core::Item> items;
    std::optional<bool> reuse{};
  };

  /// Chains with the same number share their leading blocks.
  static Chain chain(std::uint64_t number, std::uint32_t blocks, std::uint32_t parts = 1,
                     core::CacheId cache = 0) {
    Chain made{cache, {}};
    for (std::uint32_t i = 0; i < blocks * parts; ++i) {
      made.items.push_back({{number, i / parts}, i % parts, i / parts});
    }
    return made;
  }

  PolicyDriver(core::Policy& policy, std::size_t capacity) : policy_(policy), capacity_(capacity) {}

  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  [[nodiscard]] bool has(EntryId id) const { return names_.contains(id); }

  [[nodiscard]] std::vector<EntryId> find(const Chain& chain) const {
    std::vector<EntryId> found;
    for (const core::Item& item : chain.items) {
      const auto entry = entries_.find({chain.cache, item.key, item.part});
      found.push_back(entry == entries_.end() ? core::no_entry : entry->second);
    }
    return found;
  }

  /// Protects the chain, and returns how many leading blocks are whole.
  std::size_t match(const Chain& chain) {
    const std::vector<EntryId> found = find(chain);
    policy_.protect(found);
    const auto gap = std::ranges::find(found, core::no_entry);
    return gap == found.end() ? chain.items.back().block + 1
                              : chain.items[gap - found.begin()].block;
  }

  /// Evicts what it must, and inserts what is missing.
  void store(const Chain& chain) {
    std::vector<EntryId> own = find(chain);
    const auto missing = static_cast<std::size_t>(std::ranges::count(own, core::no_entry));
    std::ranges::sort(own);
    if (size() + missing > capacity_) {
      policy_.offer_victims([&](EntryId id) {
        if (!std::ranges::binary_search(own, id)) erase(id);
        return size() + missing > capacity_;
      });
    }
    for (std::size_t i = chain.items.size(); i-- != 0 && size() < capacity_;) {
      insert({chain.cache, chain.items[i].key, chain.items[i].part});
    }
  }

  void record_request(const Chain& chain, std::size_t known_blocks) {
    policy_.record_request({chain.cache, chain.items, find(chain), known_blocks, chain.reuse});
  }

  /// A whole request. Returns its hits.
  std::size_t serve(const Chain& chain) {
    const std::size_t hits = match(chain);
    store(chain);
    record_request(chain, hits);
    return hits;
  }

  void erase(EntryId id) {
    policy_.erase(id);
    entries_.erase(names_.at(id));
    names_.erase(id);
    unused_.push_back(id);
  }

  /// All that the policy offers to a caller who passes over everything.
  [[nodiscard]] std::vector<EntryId> victims() const {
    std::vector<EntryId> offered;
    policy_.offer_victims([&](EntryId id) {
      offered.push_back(id);
      return true;
    });
    return offered;
  }

 private:
  struct Name {
    core::CacheId cache = 0;
    Key key;
    std::uint32_t part = 0;

    bool operator==(const Name&) const = default;
  };
  struct NameHash {
    std::size_t operator()(const Name& name) const noexcept {
      return (name.key.high * 1009 + name.key.low) * 7 + name.part;
    }
  };

  void insert(const Name& name) {
    if (entries_.contains(name)) return;
    if (unused_.empty()) unused_.push_back(static_cast<EntryId>(size()));
    entries_[name] = unused_.back();
    names_[unused_.back()] = name;
    policy_.insert(unused_.back());
    unused_.pop_back();
  }

  core::Policy& policy_;
  std::size_t capacity_;
  std::unordered_map<Name, EntryId, NameHash> entries_;
  std::unordered_map<EntryId, Name> names_;
  std::vector<EntryId> unused_;
};

}  // namespace kvactor::test
