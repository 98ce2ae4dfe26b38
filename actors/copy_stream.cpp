#include <deque>
#include <new>

#include "actors/base/actor.hpp"
#include "core/admission/admission.hpp"
#include "core/copy/copy_queue.hpp"

namespace kvactor::actors {
namespace {

/// A CPU lane. Only copy streams touch callers' memory. A lane copies one chunk in each turn, so a
/// more urgent job never waits longer than that. A `CopyFromPool` is another node's save, and gets
/// as many turns as a save of this node does.
class CopyStream final : public Actor<messages::CopyStreamActor> {
 public:
  CopyStream(caf::actor_config& config, std::shared_ptr<core::Copier> copier)
      : Actor(config, "copy_stream"), copier_(std::move(copier)) {}

  void on(const messages::Copy& order) {
    queue_.push(order.job, now());
    tick_soon();
  }

  void on(messages::CopyFromPool& order) {
    deposits_.push_back(std::move(order.copy));
    tick_soon();
  }

  void on(messages::Tick) {
    if ((is_deposits_turn_ && copy_deposit()) || copy_own() || copy_deposit()) tick_soon();
  }

 private:
  void on_exit() override { deposits_.clear(); }

  bool copy_own() {
    const auto turn = queue_.take(now());
    if (!turn) return false;
    turn->job->finish(turn->chunk, copy(turn->job->plan(), turn->chunk));
    const bool is_load = turn->job->plan().direction() == core::Direction::load;
    is_deposits_turn_ = !is_load || ++loads_since_deposit_ >= core::loads_per_save;
    return true;
  }

  bool copy_deposit() {
    if (deposits_.empty()) return false;
    if (deposits_.front()->copy_next(*copier_)) {
      tell(handle(), messages::CopyFromPool{std::move(deposits_.front())});
    }
    deposits_.pop_front();
    loads_since_deposit_ = 0;
    is_deposits_turn_ = false;
    return true;
  }

  Code copy(const core::CopyPlan& plan, const core::CopyJob::Chunk& chunk) try {
    plan.resolve(chunk.from, chunk.to, runs_);
    return copier_->copy(runs_, plan.total_bytes());
  } catch (const std::bad_alloc&) {
    return Code::out_of_resources;
  }

  std::shared_ptr<core::Copier> copier_;
  core::CopyQueue queue_;
  std::deque<std::shared_ptr<core::cluster::PoolCopy>> deposits_;
  std::uint64_t loads_since_deposit_ = 0;
  bool is_deposits_turn_ = false;
  std::vector<core::Run> runs_;
};

}  // namespace

messages::CopyStreamActor spawn_copy_stream(caf::actor_system& system, Placement placement,
                                            std::shared_ptr<core::Copier> copier) {
  return spawn<CopyStream>(system, placement, std::move(copier));
}

}  // namespace kvactor::actors
