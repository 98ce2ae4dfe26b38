#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "core/eviction/lru.hpp"
#include "core/pool/pool.hpp"
#include "tests/core/copy/pages.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {

/// A pool, driven as the actors drive it, beside a record of what it should hold. Like the
/// directory, the record learns of evictions only from the pool's notices. Every call is checked.
class CheckedPool {
 public:
  using Verdict = core::Pool::Verdict;
  using Items = std::vector<core::Item>;

  struct Lease {
    core::LeaseId id = 0;
    core::CacheId cache = 0;
    std::uint64_t epoch = 0;
    Verdict verdict = Verdict::granted;
    core::Grant grant{};
    /// For each item of a load, the write that it found.
    std::vector<core::WriteId> writes{};
  };

  /// `caches` has the sizes of each cache's parts.
  CheckedPool(std::size_t pool_bytes, std::vector<std::vector<std::uint64_t>> caches,
              std::optional<std::uint64_t> max_blocks = {})
      : memory_(pool_bytes),
        pool_(memory_.bytes(), std::make_unique<core::Lru>(), max_blocks),
        caches_(std::move(caches)) {
    for (std::size_t cache = 0; cache < caches_.size(); ++cache) {
      pool_.add_cache(static_cast<core::CacheId>(cache), caches_[cache]);
    }
  }

  core::Pool& pool() { return pool_; }
  core::OperationId fresh_id() { return ++last_id_; }

  /// Every part of these blocks.
  [[nodiscard]] Items items(core::CacheId cache, std::span<const Key> keys) const {
    Items all;
    for (std::uint32_t block = 0; block < keys.size(); ++block) {
      for (std::uint32_t part = 0; part < caches_[cache].size(); ++part) {
        all.push_back({keys[block], part, block});
      }
    }
    return all;
  }

  /// The parts that are neither stored nor being written.
  [[nodiscard]] Items missing(core::CacheId cache, std::span<const Key> keys) const {
    Items all = items(cache, keys);
    std::erase_if(all, [&](const core::Item& item) {
      return stored_.contains(name(cache, item)) || filling_.contains(name(cache, item));
    });
    return all;
  }

  /// Asks for slots, and fills those that it gets.
  Lease begin_write(core::CacheId cache, Items wanted, core::OperationId claimant,
                    bool for_session = false) {
    Lease lease{fresh_id(), cache, pool_.epoch(cache)};
    const core::SlotRequest demand{lease.id, cache, claimant, for_session, std::move(wanted)};
    for (int round = 0; (lease.verdict = pool_.allocate(demand, lease.grant)) == Verdict::again;) {
      REQUIRE(++round < 100);
      pool_.sweep();
    }
    apply_evictions();
    const Items& given = lease.grant.items;
    REQUIRE(given.empty() == (lease.verdict != Verdict::granted));
    if (!given.empty()) REQUIRE(given.size() == core::block_end(demand.items, given.size() - 1));
    for (std::size_t i = 0; i < given.size(); ++i) {
      REQUIRE(name(cache, given[i]) == name(cache, demand.items[i]));
      filling_.insert(name(cache, given[i]));
      for (std::byte* extent : extents(lease, i)) {
        stamp(extent, lease.grant.places[i].extent_bytes, word(lease.id, given[i]));
      }
    }
    return lease;
  }

  /// Stores the items whose code is `ok`, by default all, unless a reset has voided the write.
  std::vector<Code> publish(const Lease& lease, std::vector<Code> codes = {}) {
    codes.resize(lease.grant.items.size(), Code::ok);
    if (lease.epoch != pool_.epoch(lease.cache)) codes.assign(codes.size(), Code::voided);
    pool_.publish(lease.id, lease.id, codes);
    for (std::size_t i = 0; i < codes.size(); ++i) {
      const Name part = name(lease.cache, lease.grant.items[i]);
      filling_.erase(part);
      if (codes[i] == Code::ok) stored_[part] = lease.id;
    }
    apply_evictions();
    return codes;
  }

  void abort(const Lease& lease) {
    pool_.release(lease.id);
    for (const core::Item& item : lease.grant.items) filling_.erase(name(lease.cache, item));
  }

  /// A whole save, a window at a time. Returns whether all of it was stored.
  bool save(core::CacheId cache, std::span<const Key> keys) {
    const core::OperationId claimant = fresh_id();
    pool_.protect(cache, items(cache, keys), claimant);
    for (Items wanted; !(wanted = missing(cache, keys)).empty();) {
      const Lease lease = begin_write(cache, std::move(wanted), claimant);
      if (lease.verdict != Verdict::granted || publish(lease).back() != Code::ok) break;
    }
    pool_.record_request(cache, items(cache, keys), 0);
    return missing(cache, keys).empty();
  }

  /// Checks that exactly the whole blocks are lent.
  Lease pin(core::CacheId cache, std::span<const Key> keys) {
    Lease lease{fresh_id(), cache, pool_.epoch(cache)};
    lease.grant = pool_.pin(lease.id, cache, items(cache, keys));
    const auto whole = std::ranges::count_if(keys, [&](const Key& key) { return has(cache, key); });
    REQUIRE(lease.grant.items.size() == static_cast<std::size_t>(whole) * caches_[cache].size());
    for (const core::Item& item : lease.grant.items) {
      lease.writes.push_back(stored_.at(name(cache, item)));
      pinned_.emplace(name(cache, item), lease.writes.back());
    }
    return lease;
  }

  /// Checks that the bytes stayed in place, and that what was removed meanwhile is reported.
  std::vector<Code> unpin(const Lease& lease) {
    std::vector<Code> expected;
    for (std::size_t i = 0; i < lease.writes.size(); ++i) {
      const core::Item& item = lease.grant.items[i];
      for (const std::byte* extent : extents(lease, i)) {
        REQUIRE(has_stamp(extent, lease.grant.places[i].extent_bytes, word(lease.writes[i], item)));
      }
      const auto now = stored_.find(name(lease.cache, item));
      const bool kept = now != stored_.end() && now->second == lease.writes[i];
      expected.push_back(kept ? Code::ok : Code::voided);
      pinned_.erase(pinned_.find({name(lease.cache, item), lease.writes[i]}));
    }
    REQUIRE(pool_.release(lease.id) == expected);
    return expected;
  }

  /// Whether every block is there, with the right bytes.
  bool serves(core::CacheId cache, std::span<const Key> keys) {
    return unpin(pin(cache, keys)).size() == keys.size() * caches_[cache].size();
  }

  void remove(core::CacheId cache, std::span<const Key> keys) {
    pool_.remove(cache, items(cache, keys));
    for (const core::Item& item : items(cache, keys)) stored_.erase(name(cache, item));
  }

  void reset(core::CacheId cache) {
    pool_.reset(cache, pool_.epoch(cache) + 1);
    std::erase_if(stored_, [&](const auto& part) { return std::get<0>(part.first) == cache; });
  }

  /// By the record, so that asking changes no block's age.
  [[nodiscard]] bool has(core::CacheId cache, const Key& key) const {
    return std::ranges::all_of(items(cache, {&key, 1}), [&](const core::Item& item) {
      return stored_.contains(name(cache, item));
    });
  }

  /// Keys with at least one part stored.
  [[nodiscard]] std::size_t blocks() const {
    std::set<std::pair<core::CacheId, Key>> keys;
    for (const auto& [part, write] : stored_) keys.emplace(std::get<0>(part), std::get<1>(part));
    return keys.size();
  }

  [[nodiscard]] std::size_t evictions() const { return evictions_; }

 private:
  using Name = std::tuple<core::CacheId, Key, std::uint64_t>;

  static Name name(core::CacheId cache, const core::Item& item) {
    return {cache, item.key, item.part};
  }
  static std::uint64_t word(core::WriteId write, const core::Item& item) {
    return std::hash<Key>()({write * 8 + item.part, std::hash<Key>()(item.key)});
  }

  [[nodiscard]] std::span<std::byte* const> extents(const Lease& lease, std::size_t item) const {
    const core::Grant::Place& place = lease.grant.places[item];
    const std::uint64_t size_bytes = caches_[lease.cache][lease.grant.items[item].part];
    return std::span(lease.grant.extents)
        .subspan(place.first_extent, core::divide_up(size_bytes, place.extent_bytes));
  }

  void apply_evictions() {
    for (const auto& [cache, evicted] : pool_.take_evicted()) {
      for (const core::Written& written : evicted) {
        const Name part{cache, written.key, written.part};
        REQUIRE(stored_.at(part) == written.write);
        REQUIRE_FALSE(pinned_.contains({part, written.write}));
        stored_.erase(part);
        ++evictions_;
      }
    }
  }

  Pages memory_;
  core::Pool pool_;
  std::vector<std::vector<std::uint64_t>> caches_;
  std::map<Name, core::WriteId> stored_;
  std::set<Name> filling_;
  std::multiset<std::pair<Name, core::WriteId>> pinned_;
  std::uint64_t last_id_ = 0;
  std::size_t evictions_ = 0;
};

}  // namespace kvactor::test
