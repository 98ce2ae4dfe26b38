#include <new>

#include "actors/base/actor.hpp"
#include "core/copy/copy_queue.hpp"

namespace kvactor::actors {
namespace {

/// A CPU lane. It copies one chunk in each turn, so a more urgent job never waits longer than that.
class CopyStream final : public Actor<messages::CopyStreamActor> {
 public:
  CopyStream(caf::actor_config& config, std::shared_ptr<core::Copier> copier)
      : Actor(config, "copy_stream"), copier_(std::move(copier)) {}

  void on(const messages::Copy& order) {
    queue_.push(order.job, now());
    tick_soon();
  }

  void on(messages::Tick) {
    const auto turn = queue_.take(now());
    if (!turn) return;
    turn->job->finish(turn->chunk, copy(turn->job->plan(), turn->chunk));
    tick_soon();
  }

 private:
  Code copy(const core::CopyPlan& plan, const core::CopyJob::Chunk& chunk) try {
    plan.resolve(chunk.from, chunk.to, runs_);
    return copier_->copy(runs_, plan.total_bytes());
  } catch (const std::bad_alloc&) {
    return Code::out_of_resources;
  }

  std::shared_ptr<core::Copier> copier_;
  core::CopyQueue queue_;
  std::vector<core::Run> runs_;
};

}  // namespace

messages::CopyStreamActor spawn_copy_stream(caf::actor_system& system, Placement placement,
                                            std::shared_ptr<core::Copier> copier) {
  return spawn<CopyStream>(system, placement, std::move(copier));
}

}  // namespace kvactor::actors
