#include "core/eviction/adaptive/runs.hpp"

#include <utility>

namespace kvactor::core::adaptive {

void Runs::append(EntryId entry, Kind kind, HintId hint, Clock now, bool matched) {
  if (entry >= links_.size()) links_.resize(std::size_t{entry} + 1);
  RunId id = queue_of(kind, hint).newest;
  if (id == no_run || runs_[id].used != now) id = open(kind, hint, now);
  Run& run = runs_[id];
  run.matched = run.matched || matched;
  links_[entry] = {run.last, no_entry, id};
  (run.last == no_entry ? run.first : links_[run.last].next) = entry;
  run.last = entry;
}

void Runs::remove(EntryId entry) {
  const Link link = links_[entry];
  Run& run = runs_[link.run];
  (link.previous == no_entry ? run.first : links_[link.previous].next) = link.next;
  (link.next == no_entry ? run.last : links_[link.next].previous) = link.previous;
  if (run.first == no_entry) close(link.run);
}

Runs::Queue& Runs::queue_of(Kind kind, HintId hint) {
  const std::size_t index = std::size_t{hint} * (kinds + 1) + kind;
  if (index >= queues_.size()) queues_.resize(index + 1);
  return queues_[index];
}

RunId Runs::open(Kind kind, HintId hint, Clock now) {
  if (unused_ == no_run) {
    runs_.emplace_back();
    unused_ = static_cast<RunId>(runs_.size() - 1);
  }
  if (std::exchange(ranked_at_, now) != now) next_rank_ = 0;
  const RunId id = std::exchange(unused_, runs_[unused_].newer);
  Queue& queue = queue_of(kind, hint);
  runs_[id] = {
      .used = now, .older = queue.newest, .rank = next_rank_++, .kind = kind, .hint = hint};
  (queue.newest == no_run ? queue.oldest : runs_[queue.newest].newer) = id;
  queue.newest = id;
  return id;
}

void Runs::close(RunId id) {
  Run& run = runs_[id];
  Queue& queue = queue_of(run.kind, run.hint);
  (run.older == no_run ? queue.oldest : runs_[run.older].newer) = run.newer;
  (run.newer == no_run ? queue.newest : runs_[run.newer].older) = run.older;
  run.newer = std::exchange(unused_, id);
}

}  // namespace kvactor::core::adaptive
