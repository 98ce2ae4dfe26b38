#include "actors/cluster/recorder.hpp"

#include <utility>

#include <caf/send.hpp>
#include <fmt/ranges.h>

namespace kvactor::actors {
namespace {

using core::cluster::Archive;
using core::cluster::DiskList;

/// A file system that hangs must not collect removals for ever.
constexpr std::size_t max_waiting_for_archive = 16'384;
constexpr std::size_t max_places_named = 4;

}  // namespace

Recorder::Recorder(MemberPointer member, std::function<void(Then)> post, Then changed, Then failed)
    : member_(std::move(member)),
      post_(std::move(post)),
      changed_(std::move(changed)),
      failed_(std::move(failed)),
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
                       [work = std::move(work), post = post_, done](Archive& archive) {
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
        --updates_running_;
        status_ = edited->second;
        if (disks_.merge(edited->first)) changed_();
        if (!status_) failed_();
        then();
      });
}

void Recorder::update(Disks present) {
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
  std::vector<std::string> away = disks_.away(present);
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

void Recorder::read(const Key& cache, std::size_t parts,
                    std::function<void(core::cluster::History&)> then) {
  const auto history = std::make_shared<core::cluster::History>();
  run([history, cache, parts](Archive& archive) { *history = archive.read_history(cache, parts); },
      [history, then = std::move(then)] { then(*history); });
}

void Recorder::write(const Key& cache, const core::cluster::History& history, bool must_sync,
                     std::function<void(const Status&)> then) {
  member_->archive->stage(cache, history, must_sync);
  if (waiting_.size() >= max_waiting_for_archive) {
    return then({Code::overloaded, "the cluster's records do not answer"});
  }
  const auto written = std::make_shared<Status>();
  run([cache, written](Archive& archive) { *written = archive.write_history(cache); },
      [written, then = std::move(then)] { then(*written); });
}

}  // namespace kvactor::actors
