#include "core/eviction/adaptive/victims.hpp"

#include <tuple>

#include <absl/container/inlined_vector.h>

namespace kvactor::core::adaptive {
namespace {

using Run = Runs::Run;

/// Forecasts are noisy, so the oldest run is evicted unless another is worth at most this share of
/// its worth.
constexpr float clearly_less = 0.85F;

/// Walks the queues of all kinds at once. Worth mostly rises with age and then falls, so the least
/// valuable run of a kind is at one of the two ends of its queue.
///
/// The visitor may erase the entry that it is given, and with it the run, so every cursor has left
/// a run before its entries are offered.
class Walk {
 public:
  Walk(const Runs& runs, const Hints& hints, VictimLimits limits)
      : runs_(runs), hints_(hints), limits_(limits) {
    for (const Runs::Queue& queue : runs.queues()) {
      if (queue.oldest != no_run) cursors_.push_back(start(queue));
    }
  }

  void offer(absl::FunctionRef<bool(EntryId)> visit) {
    for (Choice choice = choose(); choice.run != nullptr; choice = choose()) {
      Run rest = *choice.run;
      step_past(choice);
      while (rest.first != no_entry && (!choice.out_of_turn || limits_.entries > 0)) {
        if (choice.out_of_turn) --limits_.entries;
        const EntryId entry = rest.first;
        rest.first = runs_.next(entry);
        if (!visit(entry)) return;
      }
      if (rest.first != no_entry) interrupted_ = rest;
    }
  }

 private:
  /// The runs of one queue that have not been offered yet: those from `old` to `young`, and those
  /// from `spared` to the queue's end, which are too recent to be taken from the young end.
  struct Cursor {
    RunId old = no_run;
    RunId young = no_run;
    RunId spared = no_run;
  };
  struct Choice {
    const Run* run = nullptr;
    Cursor* cursor = nullptr;
    bool out_of_turn = false;
  };

  static bool is_older(const Run& one, const Run& other) {
    return std::tie(one.used, one.rank) < std::tie(other.used, other.rank);
  }

  [[nodiscard]] bool is_recent(const Run& run) const {
    return limits_.now - run.used < grace_requests;
  }

  [[nodiscard]] bool is_spared(const Run& run) const {
    return (run.matched || run.kind == unclassified) && is_recent(run);
  }

  [[nodiscard]] Cursor start(const Runs::Queue& queue) const {
    Cursor cursor{queue.oldest, queue.newest, no_run};
    if (runs_[queue.oldest].kind == unclassified) return {queue.oldest, no_run, no_run};
    for (RunId id = queue.newest; id != no_run && is_recent(runs_[id]); id = runs_[id].older) {
      if (!runs_[id].matched) continue;
      cursor.spared = id;
      cursor.young = runs_[id].older;
    }
    return cursor.young == no_run ? Cursor{queue.oldest, no_run, no_run} : cursor;
  }

  Choice choose() {
    Choice oldest{interrupted_.first == no_entry ? nullptr : &interrupted_};
    for (Cursor& cursor : cursors_) {
      if (cursor.old == no_run) continue;
      const Run& run = runs_[cursor.old];
      if (oldest.run == nullptr || is_older(run, *oldest.run)) oldest = {&run, &cursor};
    }
    if (oldest.cursor == nullptr || oldest.run->kind == unclassified) return oldest;

    Choice best = oldest;
    float least = worth(*oldest.run) * clearly_less;
    for (Cursor& cursor : cursors_) {
      for (const RunId id : {cursor.old, cursor.young}) {
        if (id == no_run) continue;
        const Run& run = runs_[id];
        const bool risky = run.used >= limits_.horizon;
        if (is_spared(run) || (risky && (run.kind == unclassified || limits_.entries <= 0)))
          continue;
        const float value = worth(run);
        if (value > least || (value == least && !is_older(run, *best.run))) continue;
        least = value;
        best = {&run, &cursor, risky};
      }
    }
    return best;
  }

  /// An unclassified run is worth nothing once LRU would have evicted it.
  [[nodiscard]] float worth(const Run& run) const {
    if (run.kind == unclassified) return 0;
    return hints_.forecast(run.hint).worth(run.kind, age_bin(limits_.now, run.used));
  }

  void step_past(const Choice& choice) {
    if (choice.cursor == nullptr) {
      interrupted_ = {};
      return;
    }
    Cursor& cursor = *choice.cursor;
    if (cursor.old == cursor.young) {
      cursor = {cursor.spared, no_run, no_run};
    } else if (choice.run == &runs_[cursor.old]) {
      cursor.old = choice.run->newer;
    } else {
      cursor.young = choice.run->older;
    }
  }

  const Runs& runs_;
  const Hints& hints_;
  VictimLimits limits_;
  absl::InlinedVector<Cursor, kinds + 1> cursors_;
  /// The rest of the run that was being offered when `limits_.entries` ran out. That happens at
  /// most once.
  Run interrupted_;
};

}  // namespace

void offer_victims(const Runs& runs, const Hints& hints, VictimLimits limits,
                   absl::FunctionRef<bool(EntryId)> visit) {
  Walk(runs, hints, limits).offer(visit);
}

}  // namespace kvactor::core::adaptive
