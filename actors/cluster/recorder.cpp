#include "actors/cluster/recorder.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include <fmt/ranges.h>

namespace kvactor::actors {
namespace {

using core::cluster::DiskList;
using core::cluster::History;

/// A file system that hangs must not collect removals for ever.
constexpr std::size_t max_waiting_for_archive = 16'384;
constexpr std::size_t max_places_named = 4;

}  // namespace

Recorder::Recorder(ActorBase& leader, MemberPointer member, Hooks hooks)
    : leader_(leader),
      member_(std::move(member)),
      hooks_(std::move(hooks)),
      disks_(member_->archive->disks_at_start()) {}

template <class Request, class Function>
void Recorder::ask_worker(Request request, Function then) {
  ++unanswered_;
  leader_.ask(member_->worker, std::move(request),
              [this, then = std::move(then)](ReplyTo<Request>& reply) {
                --unanswered_;
                then(reply);
              });
}

void Recorder::after_earlier_work(Then then) {
  if (unanswered_ == 0) return then();
  ask_worker(messages::Barrier{}, [then = std::move(then)](const Status&) { then(); });
}

void Recorder::edit(Disks present, std::optional<std::string> place_to_forget, Written then) {
  ++updates_running_;
  ask_worker(messages::UpdateDisks{member_->busy.lock(), disks_, std::move(present),
                                   std::move(place_to_forget)},
             [this, then = std::move(then)](const messages::UpdatedDisks& updated) {
               if (--updates_running_ == 0) arriving_ = {};
               status_ = updated.status;
               if (disks_.merge(updated.disks)) hooks_.disks_changed();
               if (!status_) hooks_.wants_retry();
               then(status_ ? updated.refusal : status_);
             });
}

void Recorder::update(Disks present) {
  for (const auto& disk : present) arriving_.entries[disk.id].place = disk.place;
  edit(std::move(present), std::nullopt, [](const Status&) {});
}

void Recorder::learn(const DiskList& copy, Disks present) {
  // The list is changed only once the cluster's record has been read, so `admit` is tried on a
  // copy.
  if (disks_.merge(copy) || DiskList(disks_).admit(present)) update(std::move(present));
}

void Recorder::forget(std::string place, Disks present, Written then) {
  edit(std::move(present), std::move(place), std::move(then));
}

std::string Recorder::shortfall(const Disks& present) {
  if (!status_ && updates_running_ == 0) update(present);
  record_pools();
  DiskList known = disks_;
  known.entries.insert(arriving_.entries.begin(), arriving_.entries.end());
  std::vector<std::string> away = known.away(present);
  if (const std::size_t count = away.size(); count != 0) {
    away.resize(std::min(count, max_places_named));
    return fmt::format(
        "the node is away for {} of the cluster's disks and stores ({}). Start it and repeat the "
        "call, or if that is gone for good, run `kvactor forget {}`",
        count, fmt::join(away, ", "), away.front());
  }
  if (!status_) return "the cluster's list of disks is out of reach: " + status_.message();
  return {};
}

void Recorder::begin_term() {
  if (!member_->links) return;
  pools_ = std::make_shared<Pools>(Pools{leader_.now() + member_->timeout});
  record_pools();
}

void Recorder::change_pools(absl::FunctionRef<void(core::cluster::ServingPools&)> change) {
  if (!pools_) return;
  change(pools_->serving);
  record_pools();
}

std::size_t Recorder::pools_in_grace() const {
  if (!pools_) return 0;
  const bool is_unknown = !pools_->has_read && leader_.now() < pools_->inherited_until;
  return pools_->serving.in_grace(leader_.now()) + (is_unknown ? 1 : 0);
}

/// A node gets a grace period only once it has attached a cache, which waits for this write. If the
/// write fails the node attaches all the same, since sharing must go on without the records.
void Recorder::record_pools() {
  if (!pools_) return;
  if (pools_in_grace() != 0) hooks_.wants_retry();
  std::vector<core::cluster::NodeId> listed = pools_->serving.at(leader_.now());
  if (std::exchange(pools_->sent, listed) == listed) return;
  const bool keeps_recorded = !pools_->has_read;
  const auto still_leads = [term = std::weak_ptr(pools_), is_held = hooks_.check_of_lead()] {
    return !term.expired() && (!is_held || is_held());
  };
  ask_worker(
      messages::UpdatePools{member_->busy.lock(), std::move(listed), keeps_recorded, still_leads},
      [this, keeps_recorded,
       term = std::weak_ptr(pools_)](const messages::UpdatePools::Reply& recorded) {
        if (term.expired()) return;
        if (!recorded) {
          pools_->sent.reset();
          hooks_.wants_retry();
          return;
        }
        if (!std::exchange(pools_->has_read, true)) {
          pools_->serving.inherit(*recorded, pools_->inherited_until);
        }
        if (!keeps_recorded || recorded->empty()) return;
        pools_->sent.reset();
        record_pools();
      });
}

void Recorder::read(const Key& cache, std::size_t parts, std::function<void(History&)> then) {
  ask_worker(messages::ReadHistory{member_->busy.lock(), cache, parts},
             [=, this, then = std::move(then)](Result<History>& recorded) {
               // An empty history is never written, but the attempt to write one reads the record
               // again.
               if (!recorded && unwritten_.try_emplace(cache, Unwritten{parts, History()}).second) {
                 unwritten_.at(cache).status = recorded.status();
                 hooks_.wants_retry();
               }
               if (!recorded) unwritten_.at(cache).is_unread = true;
               // A cache that was closed may have left a newer history than the record's.
               const auto found = unwritten_.find(cache);
               if (found != unwritten_.end() && found->second.next &&
                   found->second.next->includes(*recorded)) {
                 *recorded = *found->second.next;
               }
               then(*recorded);
             });
}

bool Recorder::is_unread(const Key& cache) const {
  const auto found = unwritten_.find(cache);
  return found != unwritten_.end() && found->second.is_unread;
}

void Recorder::write(const Key& cache, std::size_t parts, const History& history, bool is_needed,
                     Written then) {
  const bool has_log = member_->archive->keeps_removed_keys();
  if (!is_needed && !has_log && !unwritten_.contains(cache)) return then({});
  Unwritten& unwritten = unwritten_.try_emplace(cache, Unwritten{parts}).first->second;
  if (is_needed || has_log) unwritten.next = has_log ? history : history.without_log();
  if (!unwritten.status) {
    if (!unwritten.is_being_written) write_next(cache);
    return then(unwritten.status);
  }
  std::vector<Written>& waiting = unwritten.next ? unwritten.waiting_for_next : unwritten.waiting;
  if (waiting.size() >= max_waiting_for_archive) {
    return then({Code::overloaded, "the cluster's records do not answer"});
  }
  waiting.push_back(std::move(then));
  if (!unwritten.is_being_written) write_next(cache);
}

void Recorder::write_next(const Key& cache) {
  Unwritten& unwritten = unwritten_.at(cache);
  unwritten.is_being_written = true;
  unwritten.waiting = std::exchange(unwritten.waiting_for_next, {});
  const auto history = std::make_shared<History>(*std::exchange(unwritten.next, std::nullopt));
  ask_worker(
      messages::WriteHistory{member_->busy.lock(), cache, unwritten.parts, history},
      [=, this](const messages::WriteHistory::Reply& result) { written(cache, *history, result); });
}

void Recorder::written(const Key& cache, const History& history,
                       const Result<std::optional<History>>& result) {
  Unwritten& unwritten = unwritten_.at(cache);
  const std::optional<History>& recorded = *result;
  const Status status =
      recorded ? Status(Code::unreachable, "the leader was behind its records") : result.status();
  const bool was_retry = !unwritten.status;
  unwritten.is_being_written = false;
  unwritten.status = status;
  if (result) unwritten.is_unread = false;
  std::vector<Written> waiting = std::exchange(unwritten.waiting, {});
  if (!status) {
    std::ranges::move(unwritten.waiting_for_next, std::back_inserter(waiting));
    unwritten.waiting_for_next.clear();
  }

  if (!result) {
    if (!unwritten.next) unwritten.next = history;
    hooks_.wants_retry();
  } else if (status && unwritten.next) {
    write_next(cache);
  } else {
    unwritten_.erase(cache);
  }
  if (recorded) hooks_.found_more(cache, *recorded);
  if (result && was_retry) retry_one_history();
  for (const Written& then : waiting) then(status);
}

void Recorder::retry(Disks present) {
  if (!status_) update(std::move(present));
  record_pools();
  retry_one_history();
}

/// Retries one failed record. The others follow once it has succeeded, so that records that are out
/// of reach do not keep the worker busy. They take turns, so that one bad record holds up no other.
void Recorder::retry_one_history() {
  auto next = unwritten_.upper_bound(last_retried_);
  for (std::size_t left = unwritten_.size(); left != 0; --left, ++next) {
    if (next == unwritten_.end()) next = unwritten_.begin();
    if (next->second.status || next->second.is_being_written) continue;
    return write_next(last_retried_ = next->first);
  }
}

}  // namespace kvactor::actors
