#include "core/eviction/adaptive/adaptive.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/eviction/adaptive/victims.hpp"

namespace kvactor::core::adaptive {
namespace {

/// The history outlasts the pool, or nothing could be learned about keeping a block for longer.
constexpr std::size_t marks_per_pooled_mark = 4;
constexpr Clock requests_per_fit = 32;
/// Evidence fades to about a third while this many histories' worth of samples go by.
constexpr double remembered_histories = 2;
/// How much tidying a request does beyond what its own samples cause.
constexpr std::size_t spare_steps = 1024;

std::uint16_t saturated(unsigned count) {
  return static_cast<std::uint16_t>(
      std::min<unsigned>(count, std::numeric_limits<std::uint16_t>::max()));
}

std::size_t blocks_of(const Request& request) {
  return request.chain.back().block + std::size_t{1};
}

}  // namespace

void Adaptive::insert(EntryId entry) {
  if (entry >= mark_of_.size()) mark_of_.resize(std::size_t{entry} + 1, no_mark);
  ++entries_;
  runs_.append(entry, unheard, table_.now(), false);
}

void Adaptive::erase(EntryId entry) {
  --entries_;
  runs_.remove(entry);
  const MarkId id = std::exchange(mark_of_[entry], no_mark);
  if (id != no_mark) history_.leave_pool(id);
}

// This is where a hit is seen first, and the only place if no save follows. What lies behind a gap
// is no hit, so its marks are left for `hear`.
void Adaptive::protect(std::span<const EntryId> chain) {
  const auto gap = static_cast<std::size_t>(std::ranges::find(chain, no_entry) - chain.begin());
  for (std::size_t i = chain.size(); i-- != 0;) {
    const EntryId entry = chain[i];
    if (entry == no_entry) continue;
    runs_.remove(entry);
    runs_.append(entry, unheard, table_.now(), false);
    const MarkId id = mark_of_[entry];
    if (id == no_mark || i > gap) continue;
    Mark mark = history_[id];
    if (!sampler_.keeps(mark.fingerprint)) {
      forget(id);
      continue;
    }
    guard_.score(mark.blocks(), true, mark.in_shadow);
    end_wait(mark);
    mark.used = table_.now();
    mark.kind = unheard;
    mark.in_shadow = true;
    history_.renew(id, mark);
  }
}

void Adaptive::hear(const Request& request) {
  if (request.chain.empty()) return;
  sampler_.pick(request, samples_);
  for (Sample& sample : samples_) sample.mark = history_.find(sample.fingerprint);
  keep_score(request);
  classify(request);
  tidy_history();
  learn();
}

void Adaptive::offer_victims(absl::FunctionRef<bool(EntryId)> visit) {
  const Leeway leeway{table_.now(), history_.horizon(), guard_.bets() - history_.blocks_missing()};
  adaptive::offer_victims(runs_, forecast_, leeway, visit);
}

void Adaptive::keep_score(const Request& request) {
  std::int64_t lru_hit_blocks = 0;
  for (const Sample& sample : samples_) {
    if (sample.mark == no_mark) continue;
    const Mark& mark = history_[sample.mark];
    if (mark.in_shadow) lru_hit_blocks += mark.blocks();
    const bool hit =
        mark.entry != no_entry && request.chain[sample.item].block < request.known_blocks;
    guard_.score(mark.blocks(), hit, mark.in_shadow);
  }
  guard_.settle(std::ssize(request.chain), lru_hit_blocks, static_cast<std::int64_t>(entries_));
}

// From the tail, so that runs start with their deepest block. A block is used whenever a deeper one
// is, so it is at least as shared.
void Adaptive::classify(const Request& request) {
  const Lineage lineage = lineage_of(request);
  const std::size_t last_block = blocks_of(request) - 1;
  Kind kind = lineage.added_kind;
  auto sample = samples_.rbegin();
  for (std::size_t i = request.chain.size(); i-- != 0;) {
    const std::size_t block = request.chain[i].block;
    if (block < lineage.seen_blocks && kind < own_kinds) kind = lineage.seen_kind;
    bool apart = block == last_block && kind < own_kinds;
    if (sample != samples_.rend() && sample->item == i) {
      const Kind found = record(request, *sample++, apart ? last_block_kind : kind, lineage.turn);
      apart = found == last_block_kind;
      if (!apart) kind = found;
    }
    const EntryId entry = request.entries[i];
    if (entry == no_entry) continue;
    // It is of no use for the last block to outlast those before it.
    apart = apart && forecast_.worth(last_block_kind, 0) < forecast_.worth(kind, 0);
    runs_.remove(entry);
    runs_.append(entry, apart ? last_block_kind : kind, table_.now(), block < request.known_blocks);
  }
}

// The deepest block that has been seen before says which conversation this request goes on with.
Adaptive::Lineage Adaptive::lineage_of(const Request& request) const {
  const std::size_t blocks = blocks_of(request);
  const auto deepest = std::find_if(samples_.rbegin(), samples_.rend(),
                                    [](const Sample& one) { return one.mark != no_mark; });
  std::size_t seen_blocks = request.known_blocks;
  unsigned turn = 0;
  bool branches = false;
  if (deepest != samples_.rend()) {
    const Mark& mark = history_[deepest->mark];
    const std::size_t block = request.chain[deepest->item].block;
    // If the earlier request ended before the next sample, this one probably has all of it.
    const auto stride = static_cast<std::size_t>(mark.blocks());
    seen_blocks = std::max(seen_blocks, mark.reach <= block + stride ? mark.reach : block + 1);
    if (mark.uses < shared_from_uses) turn = mark.first_turn + mark.uses;
    branches = turn != 0 && mark.reach > seen_blocks + stride;
  }
  const std::size_t added_blocks = blocks - std::min(blocks, seen_blocks);
  const Kind kind = own_kind(turn, added_blocks);
  return {turn, seen_blocks, kind, branches ? branch_kind(added_blocks) : kind};
}

/// Returns the block's kind, which is `kind` unless the block turns out to be shared.
Kind Adaptive::record(const Request& request, const Sample& sample, Kind kind, unsigned turn) {
  MarkId id = sample.mark;
  // A chain may name a key twice.
  if (id == no_mark) id = history_.find(sample.fingerprint);
  if (id == no_mark) id = history_.add(sample.fingerprint);
  Mark mark = history_[id];
  end_wait(mark);
  if (mark.uses == 0) mark.first_turn = saturated(turn);
  if (mark.uses >= turn + shared_from_uses) kind = shared_kind(mark.uses);

  const EntryId entry = request.entries[sample.item];
  if (mark.entry != entry) {
    if (mark.entry != no_entry) mark_of_[mark.entry] = no_mark;
    if (entry != no_entry) {
      if (mark_of_[entry] != no_mark) history_.leave_pool(mark_of_[entry]);
      mark_of_[entry] = id;
    }
  }
  mark.used = table_.now();
  mark.entry = entry;
  mark.reach = static_cast<std::uint32_t>(blocks_of(request));
  mark.uses = saturated(mark.uses + 1U);
  mark.scale = sample.scale;
  mark.kind = kind;
  mark.in_shadow = entry != no_entry;
  history_.renew(id, mark);
  table_.wait(kind, static_cast<double>(mark.blocks()));
  return kind;
}

void Adaptive::end_wait(const Mark& mark) {
  if (mark.kind == unheard) return;
  table_.came_back(mark.kind, mark.used, static_cast<double>(mark.blocks()));
}

std::size_t Adaptive::mark_limit() const {
  return std::clamp(marks_per_pooled_mark * history_.marks_in_pool(), limits_.least_marks,
                    limits_.most_marks);
}

// The steps are counted, so that a pool that was emptied at once is caught up with gradually.
void Adaptive::tidy_history() {
  const std::size_t steps = 2 * samples_.size() + spare_steps;
  history_.trim_shadow(steps);
  const std::size_t limit = mark_limit();
  for (std::size_t step = 0; step < steps && history_.size() > limit; ++step) {
    forget(history_.oldest());
  }
}

void Adaptive::forget(MarkId id) {
  const Mark& mark = history_[id];
  if (mark.kind != unheard) {
    table_.lose_sight(mark.kind, mark.used, static_cast<double>(mark.blocks()));
  }
  if (mark.entry != no_entry) mark_of_[mark.entry] = no_mark;
  history_.forget(id);
}

void Adaptive::learn() {
  table_.tick();
  samples_since_fit_ += samples_.size();
  if (table_.now() % requests_per_fit != 0) return;
  const double histories =
      static_cast<double>(std::exchange(samples_since_fit_, 0)) / static_cast<double>(mark_limit());
  table_.fade(1 / (1 + histories / remembered_histories));
  forecast_.fit(table_, sampler_.request_items());
  sampler_.aim(entries_, limits_.most_marks / 2);
}

}  // namespace kvactor::core::adaptive
