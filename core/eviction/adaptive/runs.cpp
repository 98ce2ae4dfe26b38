#include "core/eviction/adaptive/runs.hpp"

#include <utility>

namespace kvactor::core::adaptive {

void Runs::append(EntryId entry, Kind kind, Clock now, bool matched) {
  if (entry >= links_.size()) links_.resize(std::size_t{entry} + 1);
  RunId id = queues_[kind].newest;
  if (id == no_run || runs_[id].used != now) id = open(kind, now);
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

RunId Runs::open(Kind kind, Clock now) {
  if (unused_ == no_run) {
    runs_.emplace_back();
    unused_ = static_cast<RunId>(runs_.size() - 1);
  }
  if (std::exchange(ranked_at_, now) != now) next_rank_ = 0;
  const RunId id = std::exchange(unused_, runs_[unused_].newer);
  Queue& queue = queues_[kind];
  runs_[id] = {.used = now, .older = queue.newest, .rank = next_rank_++, .kind = kind};
  (queue.newest == no_run ? queue.oldest : runs_[queue.newest].newer) = id;
  queue.newest = id;
  return id;
}

void Runs::close(RunId id) {
  Run& run = runs_[id];
  Queue& queue = queues_[run.kind];
  (run.older == no_run ? queue.oldest : runs_[run.older].newer) = run.newer;
  (run.newer == no_run ? queue.newest : runs_[run.newer].older) = run.older;
  run.newer = std::exchange(unused_, id);
}

}  // namespace kvactor::core::adaptive
