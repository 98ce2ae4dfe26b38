#include "cli/replay/simulation.hpp"

#include <algorithm>
#include <limits>
#include <optional>
#include <queue>
#include <span>

#include <absl/container/flat_hash_map.h>

#include "core/index/key_table.hpp"
#include "core/model/limits.hpp"

namespace kvactor::cli {
namespace {

using core::EntryId;
using core::no_entry;

constexpr std::size_t never = std::numeric_limits<std::size_t>::max();

/// A pool of equal blocks, reduced to what its policy can see of it.
class Pool {
 public:
  Pool(core::Policy& policy, std::size_t distinct_blocks, std::uint64_t capacity_blocks)
      : policy_(policy),
        entry_of_(distinct_blocks, no_entry),
        residents_(std::min<std::uint64_t>(capacity_blocks, distinct_blocks)) {
    for (std::size_t id = residents_.size(); id-- != 0;) free_.push_back(static_cast<EntryId>(id));
  }

  /// Returns the length of the prefix that was there.
  std::size_t serve(std::span<const Key> keys, std::span<const std::size_t> numbers,
                    std::optional<bool> reuse) {
    ++request_;
    find(numbers);
    const auto hits =
        static_cast<std::size_t>(std::ranges::find(entries_, no_entry) - entries_.begin());
    policy_.protect(entries_);
    for (const EntryId id : entries_) {
      if (id != no_entry) residents_[id].request = request_;
    }
    make_room(static_cast<std::size_t>(std::ranges::count(entries_, no_entry)));
    store(numbers);

    find(numbers.first(std::min(numbers.size(), core::chain_items)));
    chain_.clear();
    for (std::uint32_t block = 0; block < entries_.size(); ++block) {
      chain_.push_back({keys[block], 0, block});
    }
    policy_.record_request({0, chain_, entries_, hits, reuse});
    return hits;
  }

 private:
  struct Resident {
    std::size_t number = 0;
    /// The last request that used this block. A request does not evict its own blocks.
    std::uint64_t request = 0;
  };

  void find(std::span<const std::size_t> numbers) {
    entries_.clear();
    for (const std::size_t number : numbers) entries_.push_back(entry_of_[number]);
  }

  void make_room(std::size_t blocks) {
    if (free_.size() >= blocks) return;
    policy_.offer_victims([&](EntryId id) {
      if (residents_[id].request == request_) return true;
      policy_.erase(id);
      entry_of_[residents_[id].number] = no_entry;
      free_.push_back(id);
      return free_.size() < blocks;
    });
  }

  /// Stores a chain as a save does: one that does not fit keeps its head, and the blocks are
  /// published from the tail.
  void store(std::span<const std::size_t> numbers) {
    std::vector<EntryId> stored;
    for (const std::size_t number : numbers) {
      if (entry_of_[number] != no_entry || free_.empty()) continue;
      stored.push_back(entry_of_[number] = free_.back());
      residents_[free_.back()].number = number;
      free_.pop_back();
    }
    for (std::size_t i = stored.size(); i-- != 0;) policy_.insert(stored[i]);
  }

  core::Policy& policy_;
  std::vector<EntryId> entry_of_;
  std::vector<Resident> residents_;
  std::vector<EntryId> free_;
  std::uint64_t request_ = 0;
  /// The entries of the request that is being served.
  std::vector<EntryId> entries_;
  std::vector<core::Item> chain_;
};

}  // namespace

Simulation::Simulation(const Trace& trace) : trace_(trace) {
  absl::flat_hash_map<Key, std::size_t, core::KeyHash> last_uses;
  std::size_t distinct = 0;
  for (const std::vector<Key>& keys : trace.requests()) {
    for (const Key& key : keys) {
      const std::size_t use = numbers_.size();
      const auto [last, is_new] = last_uses.try_emplace(key, use);
      const std::size_t number = is_new ? distinct++ : numbers_[last->second];
      if (!is_new) next_uses_[last->second] = use;
      last->second = use;
      numbers_.push_back(number);
      next_uses_.push_back(never);
    }
  }
}

std::uint64_t Simulation::hits(core::Policy& policy, std::uint64_t capacity_blocks) const {
  Pool pool(policy, trace_.distinct_blocks(), capacity_blocks);
  std::uint64_t hit_blocks = 0;
  std::span<const std::size_t> numbers = numbers_;
  for (std::size_t request = 0; request < trace_.requests().size(); ++request) {
    const std::vector<Key>& keys = trace_.requests()[request];
    if (keys.empty()) continue;
    hit_blocks += pool.serve(keys, numbers.first(keys.size()), trace_.reuse(request));
    numbers = numbers.subspan(keys.size());
  }
  return hit_blocks;
}

// Belady's rule: give up the block whose next use is furthest away. A block is always needed before
// those that follow it in a chain, so what is kept is whole prefixes and every kept block is a hit.
std::uint64_t Simulation::optimal_hits(std::uint64_t capacity_blocks) const {
  // The next uses of the blocks that are kept. Past uses stay at the bottom and are not counted.
  std::priority_queue<std::size_t> awaited;
  std::vector<bool> is_kept(numbers_.size());
  std::uint64_t kept = 0;
  std::uint64_t hit_blocks = 0;
  std::size_t use = 0;
  for (const std::vector<Key>& keys : trace_.requests()) {
    for (const std::size_t end = use + keys.size(); use < end; ++use) {
      if (is_kept[use]) {
        ++hit_blocks;
        --kept;
      }
      if (next_uses_[use] == never) continue;
      awaited.push(next_uses_[use]);
      is_kept[next_uses_[use]] = true;
      ++kept;
    }
    for (; kept > capacity_blocks; --kept) {
      is_kept[awaited.top()] = false;
      awaited.pop();
    }
  }
  return hit_blocks;
}

}  // namespace kvactor::cli
