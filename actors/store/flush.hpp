#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "messages/store.hpp"

namespace kvactor::actors {

/// Flushes a node's disks and its store, if it has one, at once. `ask(actor, request, then)` sends
/// a request, and `then` gets the first failure. A part that was dropped has usually missed both
/// tiers, so the larger count stands for all.
template <class Ask>
void flush_tiers(const messages::StorageActor& storage, const messages::StoreActor& store,
                 const pb::Flush& request, Ask ask, std::function<void(pb::Flushed)> then) {
  struct Answers {
    std::mutex mutex;
    std::optional<pb::Flushed> first;
  };
  const auto answers = std::make_shared<Answers>();
  if (!store) answers->first.emplace();
  const auto arrive = [answers, then = std::move(then)](const pb::Flushed& one) {
    std::unique_lock lock(answers->mutex);
    if (!answers->first) return (void)answers->first.emplace(one);
    lock.unlock();
    pb::Flushed both = answers->first->code() != 0 ? *answers->first : one;
    both.set_dropped_parts(std::max(one.dropped_parts(), answers->first->dropped_parts()));
    then(std::move(both));
  };
  ask(storage, request, arrive);
  if (store) ask(store, request, arrive);
}

}  // namespace kvactor::actors
