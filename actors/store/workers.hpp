#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>
#include <vector>

#include "actors/base/actor.hpp"
#include "actors/store/setup.hpp"

namespace kvactor::actors {

/// The store I/O actors, each of which blocks in one call at a time. One more is started whenever
/// all are busy, so their users limit how many there are.
class StoreWorkers {
 public:
  StoreWorkers(ActorBase& owner, const StoreSetup& setup);
  StoreWorkers(const StoreWorkers&) = delete;
  StoreWorkers& operator=(const StoreWorkers&) = delete;
  /// Cancels the calls that were given `limit`, and ends the actors.
  ~StoreWorkers();

  /// The flag stays valid for as long as any work runs.
  [[nodiscard]] core::store::Limit limit(Duration timeout) const {
    return {timeout, &shared_->is_stopping};
  }

  /// Runs `work(bucket)` on another thread, and then `then(result)` in the owner's turn. The result
  /// is a `Status` or a `Result`. `work` must share nothing that the owner changes meanwhile.
  template <class Work, class Then>
  void run(Work work, Then then) {
    using Outcome = std::invoke_result_t<Work&, core::store::Bucket&>;
    const auto outcome = std::make_shared<Outcome>(core::explained(Code::out_of_resources));
    submit([outcome, shared = shared_,
            work = std::move(work)]() mutable { *outcome = work(*shared->bucket); },
           [outcome, then = std::move(then)]() mutable { then(*outcome); });
  }

 private:
  struct Shared {
    std::shared_ptr<core::store::Bucket> bucket;
    std::shared_ptr<core::PoolMemory> memory;
    std::atomic<bool> is_stopping = false;
  };
  struct Worker {
    messages::StoreIoActor actor;
    std::size_t calls = 0;
  };

  void submit(std::function<void()> work, std::function<void()> then);
  void add_worker();

  ActorBase& owner_;
  const Placement placement_;
  const std::shared_ptr<Shared> shared_;
  std::vector<Worker> workers_;
};

}  // namespace kvactor::actors
