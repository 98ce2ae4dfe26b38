#include "actors/cluster/recorder.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include <caf/send.hpp>
#include <fmt/ranges.h>

namespace kvactor::actors {
namespace {

using core::cluster::Archive;
using core::cluster::DiskList;
using core::cluster::History;

/// A file system that hangs must not collect removals for ever.
constexpr std::size_t max_waiting_for_archive = 16'384;
constexpr std::size_t max_places_named = 4;

}  // namespace

Recorder::Recorder(MemberPointer member, Hooks hooks)
    : member_(std::move(member)),
      hooks_(std::move(hooks)),
      disks_(member_->archive->disks_at_start()) {}

/// `then` stays with the leader, since it may hold an answer that only the leader can give.
void Recorder::run(std::function<void(Archive&)> work, Then then) {
  waiting_.push_back(std::move(then));
  const Then done = [this] {
    const Then oldest = std::move(waiting_.front());
    waiting_.pop_front();
    oldest();
  };
  member_->use_archive(member_->worker,
                       [work = std::move(work), post = hooks_.post, done](Archive& archive) {
                         work(archive);
                         post(done);
                       });
}

void Recorder::after_earlier_work(Then then) {
  if (waiting_.empty()) return then();
  run([](Archive& /*archive*/) {}, std::move(then));
}

void Recorder::edit(std::function<void(DiskList&)> change, Then then) {
  const auto edited = std::make_shared<std::pair<DiskList, Status>>(disks_, Status());
  ++updates_running_;
  run([edited, change = std::move(change)](
          Archive& archive) { edited->second = archive.update(edited->first, change); },
      [this, edited, then = std::move(then)] {
        if (--updates_running_ == 0) arriving_ = {};
        status_ = edited->second;
        if (disks_.merge(edited->first)) hooks_.disks_changed();
        if (!status_) hooks_.failed();
        then();
      });
}

void Recorder::update(Disks present) {
  for (const auto& disk : present) arriving_.entries[disk.id].place = disk.place;
  edit([present = std::move(present)](DiskList& disks) { disks.admit(present); }, [] {});
}

void Recorder::learn(const DiskList& copy, Disks present) {
  // Which disks are new is decided once the cluster's record has been read, so this only looks.
  if (disks_.merge(copy) || DiskList(disks_).admit(present)) update(std::move(present));
}

void Recorder::forget(std::string place, Disks present, std::function<void(const Status&)> then) {
  const auto verdict = std::make_shared<Status>();
  edit([verdict, place = std::move(place),
        present = std::move(present)](DiskList& disks) { *verdict = disks.forget(place, present); },
       [this, verdict, then = std::move(then)] { then(status_ ? *verdict : status_); });
}

std::string Recorder::shortfall(const Disks& present) {
  if (!status_ && updates_running_ == 0) update(present);
  DiskList known = disks_;
  known.entries.insert(arriving_.entries.begin(), arriving_.entries.end());
  std::vector<std::string> away = known.away(present);
  if (const std::size_t count = away.size(); count != 0) {
    away.resize(std::min(count, max_places_named));
    return fmt::format(
        "the node is away for {} of the cluster's disks ({}). Start it and repeat the call, or if "
        "the disk is gone for good, run `kvactor forget {}`",
        count, fmt::join(away, ", "), away.front());
  }
  if (!status_) return "the cluster's list of disks is out of reach: " + status_.message();
  return {};
}

void Recorder::read(const Key& cache, std::size_t parts, std::function<void(History&)> then) {
  const auto recorded = std::make_shared<Result<History>>(History());
  run([=](Archive& archive) { *recorded = archive.read_history(cache, parts); },
      [=, this, then = std::move(then)] {
        // An empty history is never written, but trying to reads the record again.
        if (!*recorded && unwritten_.try_emplace(cache, Unwritten{parts, History()}).second) {
          unwritten_.at(cache).status = recorded->status();
          hooks_.failed();
        }
        if (!*recorded) unwritten_.at(cache).is_unread = true;
        // A cache that was closed may have left a newer history than the record's.
        const auto found = unwritten_.find(cache);
        if (found != unwritten_.end() && found->second.next &&
            found->second.next->includes(**recorded)) {
          **recorded = *found->second.next;
        }
        then(**recorded);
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
  const auto result = std::make_shared<Result<std::optional<History>>>(Status());
  run([=, parts = unwritten.parts](
          Archive& archive) { *result = archive.write_history(cache, parts, *history); },
      [=, this] { written(cache, std::move(*history), *result); });
}

void Recorder::written(const Key& cache, History history,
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
    if (!unwritten.next) unwritten.next = std::move(history);
    hooks_.failed();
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
  retry_one_history();
}

/// The others follow once one has passed, so that records that are out of reach do not keep the
/// worker busy. They take turns, so that a record that cannot be used holds up no other.
void Recorder::retry_one_history() {
  auto next = unwritten_.upper_bound(last_retried_);
  for (std::size_t left = unwritten_.size(); left != 0; --left, ++next) {
    if (next == unwritten_.end()) next = unwritten_.begin();
    if (next->second.status || next->second.is_being_written) continue;
    return write_next(last_retried_ = next->first);
  }
}

}  // namespace kvactor::actors
