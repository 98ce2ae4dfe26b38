#include "core/eviction/adaptive/adaptive.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/eviction/adaptive/victims.hpp"

namespace kvactor::core::adaptive {
namespace {

/// The history outlasts the pool, or nothing could be learned about keeping a block for longer.
constexpr std::size_t ghosts_per_pooled_ghost = 4;
constexpr Clock requests_per_fit = 32;
/// Evidence fades to about a third while this many histories' worth of samples go by.
constexpr double remembered_histories = 2;
/// Evidence on hints fades sooner, since it gathers in fewer groups and a caller may change.
constexpr double hint_histories = 0.5;
/// How many steps `tidy_history` may take for a request, beyond two for each of its samples.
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
  if (entry >= ghost_of_.size()) ghost_of_.resize(std::size_t{entry} + 1, no_ghost);
  ++entries_;
  runs_.append(entry, unclassified, no_hint, table_.now(), false);
}

void Adaptive::erase(EntryId entry) {
  --entries_;
  runs_.remove(entry);
  const GhostId id = std::exchange(ghost_of_[entry], no_ghost);
  if (id != no_ghost) history_.leave_pool(id);
}

// A hit is seen here first, and only here if no save follows. Entries after the chain's first gap
// are not hits, so their ghosts are left for `record_request`.
void Adaptive::protect(std::span<const EntryId> chain) {
  const auto gap = static_cast<std::size_t>(std::ranges::find(chain, no_entry) - chain.begin());
  for (std::size_t i = chain.size(); i-- != 0;) {
    const EntryId entry = chain[i];
    if (entry == no_entry) continue;
    runs_.remove(entry);
    runs_.append(entry, unclassified, no_hint, table_.now(), false);
    const GhostId id = ghost_of_[entry];
    if (id == no_ghost || i > gap) continue;
    Ghost ghost = history_[id];
    if (!sampler_.keeps(ghost.fingerprint)) {
      forget(id);
      continue;
    }
    guard_.score(ghost.blocks(), true, ghost.in_shadow);
    end_wait(ghost);
    ghost.used = table_.now();
    ghost.kind = unclassified;
    ghost.in_shadow = true;
    history_.renew(id, ghost);
  }
}

void Adaptive::record_request(const Request& request) {
  if (request.chain.empty()) return;
  sampler_.pick(request, samples_);
  for (Sample& sample : samples_) sample.ghost = history_.find(sample.fingerprint);
  score_against_lru(request);
  classify(request);
  tidy_history();
  learn();
}

std::optional<float> Adaptive::worth(EntryId entry) const {
  const Runs::Run& run = runs_.run_of(entry);
  if (run.kind == unclassified) return std::nullopt;
  return hints_.forecast(run.hint).worth(run.kind, age_bin(table_.now(), run.used));
}

void Adaptive::offer_victims(absl::FunctionRef<bool(EntryId)> visit) {
  const VictimLimits limits{table_.now(), history_.horizon(),
                            guard_.bets() - history_.blocks_missing()};
  adaptive::offer_victims(runs_, hints_, limits, visit);
}

void Adaptive::score_against_lru(const Request& request) {
  std::int64_t lru_hit_blocks = 0;
  for (const Sample& sample : samples_) {
    if (sample.ghost == no_ghost) continue;
    const Ghost& ghost = history_[sample.ghost];
    if (ghost.in_shadow) lru_hit_blocks += ghost.blocks();
    const bool hit =
        ghost.entry != no_entry && request.chain[sample.item].block < request.known_blocks;
    guard_.score(ghost.blocks(), hit, ghost.in_shadow);
  }
  guard_.settle(std::ssize(request.chain), lru_hit_blocks, static_cast<std::int64_t>(entries_));
}

// Goes from the tail of the chain, so that runs start with their deepest block. A block is used
// whenever a deeper one is, so it is at least as widely shared, and its hint at least as promising.
void Adaptive::classify(const Request& request) {
  HintId hint = hints_.id_of(request, table_.now());
  const Lineage lineage = lineage_of(request, hint != no_hint);
  const std::size_t last_block = blocks_of(request) - 1;
  Kind kind = lineage.added_kind;
  bool needs_probe = hint != no_hint && hints_.admit_probe(request);
  auto sample = samples_.rbegin();
  for (std::size_t i = request.chain.size(); i-- != 0;) {
    const std::size_t block = request.chain[i].block;
    if (block < lineage.seen_blocks && kind < own_kinds) kind = lineage.seen_kind;
    bool apart = block == last_block && kind < own_kinds;
    if (block < lineage.forked_blocks) hint = hints_.more_promising(hint, no_hint);
    if (sample != samples_.rend() && sample->item == i) {
      const bool is_probe = block != last_block && std::exchange(needs_probe, false);
      const Label found =
          record(request, *sample++, {apart ? last_block_kind : kind, hint}, lineage, is_probe);
      apart = found.kind == last_block_kind;
      if (!apart) kind = found.kind;
      hint = found.hint;
    }
    const EntryId entry = request.entries[i];
    if (entry == no_entry) continue;
    // It is of no use for the last block to outlast those before it.
    const Forecast& forecast = hints_.forecast(hint);
    apart = apart && forecast.worth(last_block_kind, 0) < forecast.worth(kind, 0);
    // A hint that is not trusted gets no queues of its own, and so leaves the order as it is.
    const HintId queued_hint = hints_.is_trusted(hint) ? hint : no_hint;
    runs_.remove(entry);
    runs_.append(entry, apart ? last_block_kind : kind, queued_hint, table_.now(),
                 block < request.known_blocks);
  }
}

// The deepest block that has been seen before identifies the conversation that this request
// continues. Forks matter only in a cache that gives hints.
Adaptive::Lineage Adaptive::lineage_of(const Request& request, bool with_forks) const {
  const std::size_t blocks = blocks_of(request);
  const auto deepest = std::find_if(samples_.rbegin(), samples_.rend(),
                                    [](const Sample& one) { return one.ghost != no_ghost; });
  std::size_t seen_blocks = request.known_blocks;
  unsigned turn = 0;
  bool branches = false;
  if (deepest != samples_.rend()) {
    const Ghost& ghost = history_[deepest->ghost];
    const std::size_t block = request.chain[deepest->item].block;
    // If the earlier request ended before the next sample, this one probably has all of it.
    const auto stride = static_cast<std::size_t>(ghost.blocks());
    seen_blocks = std::max(seen_blocks, ghost.reach <= block + stride ? ghost.reach : block + 1);
    if (ghost.uses < shared_from_uses) turn = ghost.first_turn + ghost.uses;
    branches = turn != 0 && ghost.reach > seen_blocks + stride;
  }
  const std::size_t added_blocks = blocks - std::min(blocks, seen_blocks);
  const Kind kind = own_kind(turn, added_blocks);
  Lineage lineage{turn, seen_blocks, kind, branches ? branch_kind(added_blocks) : kind};
  if (with_forks && deepest != samples_.rend()) {
    find_forks(request, history_[deepest->ghost], lineage);
  }
  return lineage;
}

// `previous` is the ghost of the deepest block that has been seen before. If its request went on
// beyond what this one has of it, this request branches off. Otherwise it continues that request,
// and a block that was last in a chain of another length has been in another conversation since.
void Adaptive::find_forks(const Request& request, const Ghost& previous, Lineage& lineage) const {
  const std::int64_t slack = forecast_.last_blocks_return() ? 0 : previous.blocks();
  const bool branches = previous.reach > lineage.seen_blocks + static_cast<std::size_t>(slack);
  for (const Sample& sample : samples_) {
    if (sample.ghost == no_ghost) continue;
    const Ghost& ghost = history_[sample.ghost];
    const std::size_t end =
        std::min(lineage.seen_blocks,
                 request.chain[sample.item].block + static_cast<std::size_t>(ghost.blocks()));
    const bool is_borrowed = branches || ghost.reach != previous.reach;
    if (is_borrowed) lineage.borrowed_blocks = end;
    if (is_borrowed || ghost.forked) lineage.forked_blocks = end;
  }
}

/// Returns the block's label, which is `label` unless other conversations have the block too.
Adaptive::Label Adaptive::record(const Request& request, const Sample& sample, Label label,
                                 const Lineage& lineage, bool is_probe) {
  GhostId id = sample.ghost;
  // A chain may name a key twice.
  if (id == no_ghost) id = history_.find(sample.fingerprint);
  if (id == no_ghost) id = history_.add(sample.fingerprint);
  Ghost ghost = history_[id];
  end_wait(ghost);
  if (ghost.uses == 0) ghost.first_turn = saturated(lineage.turn);
  const bool is_shared = ghost.uses >= lineage.turn + shared_from_uses;
  if (is_shared) label.kind = shared_kind(ghost.uses);
  const std::size_t block = request.chain[sample.item].block;
  // On a block that is not this conversation's alone, a hint can only raise the worth.
  ghost.forked = is_shared || block < lineage.forked_blocks;
  if (ghost.forked) label.hint = hints_.more_promising(label.hint, no_hint);
  if (block < lineage.borrowed_blocks) label.hint = hints_.more_promising(label.hint, ghost.hint);

  const EntryId entry = request.entries[sample.item];
  if (ghost.entry != entry) {
    if (ghost.entry != no_entry) ghost_of_[ghost.entry] = no_ghost;
    if (entry != no_entry) {
      if (ghost_of_[entry] != no_ghost) history_.leave_pool(ghost_of_[entry]);
      ghost_of_[entry] = id;
    }
  }
  ghost.used = table_.now();
  ghost.entry = entry;
  ghost.reach = static_cast<std::uint32_t>(blocks_of(request));
  ghost.uses = saturated(ghost.uses + 1U);
  ghost.scale = sample.scale;
  ghost.kind = label.kind;
  ghost.hint = label.hint;
  ghost.is_probe = is_probe && !ghost.forked;
  ghost.in_shadow = entry != no_entry;
  history_.renew(id, ghost);
  table_.wait(label.kind, static_cast<double>(ghost.blocks()));
  hints_.wait(ghost);
  return label;
}

void Adaptive::end_wait(const Ghost& ghost) {
  if (ghost.kind == unclassified) return;
  table_.reuse(ghost.kind, ghost.used, static_cast<double>(ghost.blocks()));
  hints_.reuse(ghost);
}

std::size_t Adaptive::ghost_limit() const {
  return std::clamp(ghosts_per_pooled_ghost * history_.ghosts_in_pool(), limits_.least_ghosts,
                    limits_.most_ghosts);
}

// The work is bounded, so that after many entries leave at once the history shrinks gradually.
void Adaptive::tidy_history() {
  const std::size_t steps = 2 * samples_.size() + spare_steps;
  history_.trim_shadow(steps);
  const std::size_t limit = ghost_limit();
  for (std::size_t step = 0; step < steps && history_.size() > limit; ++step) {
    forget(history_.oldest());
  }
}

void Adaptive::forget(GhostId id) {
  const Ghost& ghost = history_[id];
  if (ghost.kind != unclassified) {
    table_.censor(ghost.kind, ghost.used, static_cast<double>(ghost.blocks()));
    hints_.censor(ghost);
  }
  if (ghost.entry != no_entry) ghost_of_[ghost.entry] = no_ghost;
  history_.forget(id);
}

void Adaptive::learn() {
  table_.tick();
  hints_.tick();
  samples_since_fit_ += samples_.size();
  if (table_.now() % requests_per_fit != 0) return;
  const double histories = static_cast<double>(std::exchange(samples_since_fit_, 0)) /
                           static_cast<double>(ghost_limit());
  table_.fade(1 / (1 + histories / remembered_histories));
  forecast_.fit(table_, sampler_.request_items());
  hints_.fit(1 / (1 + histories / hint_histories), sampler_.request_items());
  sampler_.adjust_thinning(entries_, limits_.most_ghosts / 2);
}

}  // namespace kvactor::core::adaptive
