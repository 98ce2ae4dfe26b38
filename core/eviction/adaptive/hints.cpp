#include "core/eviction/adaptive/hints.hpp"

#include <cmath>
#include <limits>
#include <span>

#include <absl/container/inlined_vector.h>

#include "core/eviction/adaptive/sampler.hpp"

namespace kvactor::core::adaptive {
namespace {

static_assert(hint_ids <= kinds, "The table of probes needs a column for each id");

/// A hint becomes trusted when its significance exceeds the first of these, and stays so until that
/// falls below the second. The first is high, 4.5 standard deviations, because the test is repeated
/// for as long as the policy runs.
constexpr double significance_to_gain_trust = 20;
constexpr double significance_to_keep_trust = 10;

/// Stands for any cache that has been closed. No open cache has so high a number.
constexpr CacheId closed_cache = std::numeric_limits<CacheId>::max();

/// How many probes have returned, and how many would have if hints made no difference.
struct Returns {
  double counted = 0;
  double expected = 0;

  [[nodiscard]] double ratio() const {
    constexpr double negligible = 1e-6;
    return (counted + negligible) / (expected + negligible);
  }
  /// The term of these probes in a likelihood-ratio test.
  [[nodiscard]] double deviance() const { return 2 * counted * std::log(ratio()); }
};

struct Difference {
  /// A chi-squared value with one degree of freedom.
  double significance = 0;
  double lift = 1;
};

/// Compares the probes of one hint with all the probes of its cache that have the same age. The
/// test is made from each age upwards, and the clearest result counts. So it is not diluted when
/// every request returns early, as it does when an engine saves it twice.
Difference compare(const LifeTable& probes, HintId id, std::span<const HintId> ids_of_cache) {
  Returns own;
  Returns others;
  Difference clearest;
  for (std::size_t bin = probes.bins_reached(); bin-- != 0;) {
    double returned = 0;
    double observed = 0;
    for (const HintId each : ids_of_cache) {
      returned += probes.returned(bin, each);
      observed += probes.observed(bin, each);
    }
    if (returned == 0) continue;
    const double expected = returned * probes.observed(bin, id) / observed;
    own.counted += probes.returned(bin, id);
    own.expected += expected;
    others.counted += returned - probes.returned(bin, id);
    others.expected += returned - expected;
    const double significance = own.deviance() + others.deviance();
    if (significance > clearest.significance) clearest = {significance, own.ratio()};
  }
  return clearest;
}

}  // namespace

HintId Hints::id_of(const Request& request, Clock now) {
  if (!request.reuse && !probes_) return no_hint;
  bool gives_hints = request.reuse.has_value();
  HintId found = no_hint;
  HintId unused = no_hint;
  for (HintId id = hint_ids - 1; id != no_hint; --id) {
    const Hint& hint = hints_[id];
    if (!hint.cache) unused = id;
    if (hint.cache != request.cache) continue;
    gives_hints = gives_hints || hint.reuse.has_value();
    if (hint.reuse == request.reuse) found = id;
  }
  if (!gives_hints) return no_hint;
  if (found != no_hint || unused == no_hint) return found;

  if (!probes_) probes_ = std::make_unique<Probes>(now);
  probes_->table.clear(unused);
  hints_[unused] = {request.cache, request.reuse,
                    request.reuse ? std::make_unique<Model>(now) : nullptr};
  return unused;
}

bool Hints::admit_probe(const Request& request) {
  const Item& last = request.chain.back();
  const std::uint64_t chain = fingerprint_of(request.cache, {.key = last.key});
  Saver& saver = probes_->savers[chain % probes_->savers.size()];
  if (saver.chain != chain) saver = {chain, last.part};
  return saver.part == last.part;
}

void Hints::forget_cache(CacheId cache) {
  for (Hint& hint : hints_) {
    if (hint.cache == cache) hint = {.cache = closed_cache, .ghosts = hint.ghosts};
  }
}

void Hints::wait(const Ghost& ghost) {
  if (ghost.hint == no_hint) return;
  Hint& hint = hints_[ghost.hint];
  ++hint.ghosts;
  if (hint.model) hint.model->table.wait(ghost.kind, static_cast<double>(ghost.blocks()));
  if (ghost.is_probe) probes_->table.wait(ghost.hint, 1);
}

void Hints::reuse(const Ghost& ghost) {
  if (ghost.hint == no_hint) return;
  Hint& hint = hints_[ghost.hint];
  --hint.ghosts;
  if (hint.model)
    hint.model->table.reuse(ghost.kind, ghost.used, static_cast<double>(ghost.blocks()));
  if (ghost.is_probe) probes_->table.reuse(ghost.hint, ghost.used, 1);
}

void Hints::censor(const Ghost& ghost) {
  if (ghost.hint == no_hint) return;
  Hint& hint = hints_[ghost.hint];
  --hint.ghosts;
  if (hint.model)
    hint.model->table.censor(ghost.kind, ghost.used, static_cast<double>(ghost.blocks()));
  if (ghost.is_probe) probes_->table.censor(ghost.hint, ghost.used, 1);
}

void Hints::tick() {
  if (!probes_) return;
  probes_->table.tick();
  for (const Hint& hint : hints_) {
    if (hint.model) hint.model->table.tick();
  }
}

void Hints::fit(double factor, double request_blocks) {
  if (!probes_) return;
  probes_->table.fade(factor);
  for (HintId id = 0; id < hint_ids; ++id) {
    Hint& hint = hints_[id];
    if (hint.ghosts == 0) hint = {};
    if (!hint.model) continue;
    hint.model->table.fade(factor);
    judge(id);
    if (hint.is_trusted)
      hint.model->forecast.fit_subset(general_, hint.model->table, request_blocks);
  }
}

// Only requests of one cache are compared. Otherwise a useless hint would be trusted merely because
// its cache has other traffic than the rest, and would take room from them.
void Hints::judge(HintId id) {
  Hint& hint = hints_[id];
  absl::InlinedVector<HintId, 3> ids_of_cache;
  for (HintId each = 0; each < hint_ids; ++each) {
    if (hints_[each].cache == hint.cache) ids_of_cache.push_back(each);
  }
  const Difference difference = compare(probes_->table, id, ids_of_cache);
  hint.is_trusted = difference.significance >
                    (hint.is_trusted ? significance_to_keep_trust : significance_to_gain_trust);
  hint.lift = hint.is_trusted ? difference.lift : 1;
}

}  // namespace kvactor::core::adaptive
