#include "core/eviction/adaptive/hints.hpp"

#include <algorithm>
#include <cmath>

#include "core/eviction/adaptive/sampler.hpp"

namespace kvactor::core::adaptive {
namespace {

static_assert(hint_ids <= kinds);

/// A hint becomes trusted when its `significance` exceeds the first of these, and stays so until
/// that falls below the second. The first is high, 4.5 standard deviations, because the test is
/// repeated for as long as the policy runs.
constexpr double significance_to_gain_trust = 20;
constexpr double significance_to_keep_trust = 10;

/// One outcome's term in a likelihood-ratio test.
double deviance(double counted, double expected) {
  constexpr double negligible = 1e-6;
  return 2 * counted * std::log((counted + negligible) / (expected + negligible));
}

/// How surely the hint's probes return at another rate than the other probes of the same age, as a
/// chi-squared value. The test is made from each age upwards, and the best result counts. So it is
/// not diluted when every request returns early, as when an engine saves it twice.
double significance(const LifeTable& probes, HintId id) {
  double own = 0;
  double others = 0;
  double own_expected = 0;
  double others_expected = 0;
  double best = 0;
  for (std::size_t bin = probes.bins_reached(); bin-- != 0;) {
    double returned = 0;
    double observed = 0;
    for (HintId each = 0; each < hint_ids; ++each) {
      returned += probes.returned(bin, each);
      observed += probes.observed(bin, each);
    }
    if (returned == 0) continue;
    const double expected = returned * probes.observed(bin, id) / observed;
    own += probes.returned(bin, id);
    others += returned - probes.returned(bin, id);
    own_expected += expected;
    others_expected += returned - expected;
    best = std::max(best, deviance(own, own_expected) + deviance(others, others_expected));
  }
  return best;
}

}  // namespace

HintId Hints::id_of(const Request& request, Clock now) {
  if (!request.reuse) return no_hint;
  HintId unused = no_hint;
  for (HintId id = hint_ids - 1; id != no_hint; --id) {
    if (!hints_[id]) {
      unused = id;
    } else if (hints_[id]->cache == request.cache && hints_[id]->reuse == *request.reuse) {
      return id;
    }
  }
  if (unused == no_hint) return no_hint;
  if (!probes_) probes_ = std::make_unique<Probes>(now);
  probes_->table.clear(unused);
  hints_[unused] = std::make_unique<Hint>(request, now);
  return unused;
}

bool Hints::admit_probe(const Request& request) {
  if (!probes_) return false;
  const Item& last = request.chain.back();
  const std::uint64_t chain = fingerprint_of(request.cache, {.key = last.key});
  Saver& saver = probes_->savers[chain % probes_->savers.size()];
  if (saver.chain != chain) saver = {chain, last.part};
  return saver.part == last.part;
}

void Hints::wait(const Ghost& ghost) {
  if (ghost.is_probe) probes_->table.wait(ghost.hint, 1);
  if (ghost.hint == no_hint) return;
  Hint& hint = *hints_[ghost.hint];
  hint.table.wait(ghost.kind, static_cast<double>(ghost.blocks()));
  ++hint.ghosts;
}

void Hints::reuse(const Ghost& ghost) {
  if (ghost.is_probe) probes_->table.reuse(ghost.hint, ghost.used, 1);
  if (ghost.hint == no_hint) return;
  Hint& hint = *hints_[ghost.hint];
  hint.table.reuse(ghost.kind, ghost.used, static_cast<double>(ghost.blocks()));
  --hint.ghosts;
}

void Hints::censor(const Ghost& ghost) {
  if (ghost.is_probe) probes_->table.censor(ghost.hint, ghost.used, 1);
  if (ghost.hint == no_hint) return;
  Hint& hint = *hints_[ghost.hint];
  hint.table.censor(ghost.kind, ghost.used, static_cast<double>(ghost.blocks()));
  --hint.ghosts;
}

void Hints::tick() {
  if (!probes_) return;
  probes_->table.tick();
  for (const std::unique_ptr<Hint>& hint : hints_) {
    if (hint) hint->table.tick();
  }
}

void Hints::fit(double factor, double request_blocks) {
  if (!probes_) return;
  probes_->table.fade(factor);
  for (HintId id = 0; id < hint_ids; ++id) {
    if (hints_[id] && hints_[id]->ghosts == 0) hints_[id].reset();
    if (!hints_[id]) continue;
    Hint& hint = *hints_[id];
    hint.table.fade(factor);
    hint.is_trusted = significance(probes_->table, id) >
                      (hint.is_trusted ? significance_to_keep_trust : significance_to_gain_trust);
    if (hint.is_trusted) hint.forecast.fit_subset(general_, hint.table, request_blocks);
  }
}

}  // namespace kvactor::core::adaptive
