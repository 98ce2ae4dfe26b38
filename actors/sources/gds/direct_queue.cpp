#include <map>

#include "actors/base/actor.hpp"
#include "actors/sources/gds/direct.hpp"

namespace kvactor::actors {
namespace {

using Id = core::DirectQueue::Id;

/// Owns one GPU's staging, and keeps its readers busy. It never blocks, so it can turn loads away
/// while a read hangs.
class DirectQueue final : public Actor<messages::DirectQueueActor> {
 public:
  DirectQueue(caf::actor_config& config, const core::DirectSettings& settings,
              std::vector<messages::DirectReaderActor> readers)
      : Actor(config, "direct_queue"), queue_(settings), readers_(std::move(readers)) {}

  void on(messages::Stage& stage, const Reply<messages::Staged>& answer) {
    std::uint64_t size_bytes = 0;
    for (const core::FilePart& part : stage.parts) size_bytes += part.staged_bytes();
    const Id id = stage.id;
    queue_.push(id, stage.deadline, size_bytes, stage.parts.size());
    unanswered_.emplace(id, Request{std::move(stage), answer});
    advance();
  }

  void on(messages::Withdraw ended) {
    turn_away(unanswered_.lower_bound({ended.transfer, 0}),
              unanswered_.lower_bound({ended.transfer + 1, 0}));
    advance();
  }

  void on(messages::Unstage range) {
    queue_.release(range.staging_offset);
    advance();
  }

  void on(messages::Tick) { advance(); }

 private:
  struct Request {
    messages::Stage stage;
    Reply<messages::Staged> answer;
  };

  /// A range of staging, wherever it has got to: with a reader, in a mailbox or with a copy job.
  struct Range {
    Range(core::KeepAlive held, messages::DirectQueueActor owner, std::uint64_t start)
        : keep_alive(std::move(held)), queue(std::move(owner)), offset(start) {}
    Range(const Range&) = delete;
    Range& operator=(const Range&) = delete;
    ~Range() {
      send_from_destructor([this] { tell(queue, messages::Unstage{offset}); });
    }

    /// The handle must be destroyed before the keep-alive, which keeps its actor system running.
    core::KeepAlive keep_alive;
    messages::DirectQueueActor queue;
    std::uint64_t offset;
  };

  void on_exit() override {
    unanswered_.clear();
    for (const auto& reader : std::exchange(readers_, {})) {
      tell_to_exit(reader);
    }
  }

  void advance() {
    if (queue_.stalls_at().value_or(core::Time::max()) <= now()) {
      turn_away(unanswered_.begin(), unanswered_.end());
      return;
    }
    while (const std::optional<core::DirectQueue::Start> start = queue_.start_next(now())) {
      read(*start);
    }
    if (const std::optional<core::Time> stall = queue_.stalls_at()) tick_by(*stall);
    if (queue_.is_idle() && !std::exchange(is_resting_, true)) {
      for (const auto& reader : readers_) tell(reader, messages::Rest{});
    }
  }

  void read(const core::DirectQueue::Start& start) {
    is_resting_ = false;
    messages::Stage& stage = unanswered_.at(start.id).stage;
    auto range = std::make_shared<Range>(stage.keep_alive, handle(), start.staging_offset);
    ask(readers_[start.reader], messages::ReadDirect{std::move(stage.parts), start.staging_offset},
        [this, start, range](messages::Staged& staged) mutable {
          queue_.read_ended(start.reader);
          staged.staging = std::move(range);
          if (const auto request = unanswered_.extract(start.id)) {
            request.mapped().answer(std::move(staged));
          }
          advance();
        });
  }

  void turn_away(std::map<Id, Request>::iterator first, std::map<Id, Request>::iterator end) {
    for (; first != end; first = unanswered_.erase(first)) {
      queue_.withdraw(first->first);
      first->second.answer({{Code::overloaded}});
    }
  }

  core::DirectQueue queue_;
  std::vector<messages::DirectReaderActor> readers_;
  /// Waiting, or being read.
  std::map<Id, Request> unanswered_;
  bool is_resting_ = true;
};

}  // namespace

messages::DirectQueueActor spawn_direct_queue(caf::actor_system& system,
                                              const core::DirectSettings& settings,
                                              std::vector<messages::DirectReaderActor> readers) {
  return spawn<DirectQueue>(system, Placement::scheduler, settings, std::move(readers));
}

}  // namespace kvactor::actors
