#include "actors/store/workers.hpp"

#include <algorithm>
#include <system_error>

namespace kvactor::actors {
namespace {

using core::store::Bucket;
using core::store::Limit;

class StoreIo final : public Actor<messages::StoreIoActor> {
 public:
  explicit StoreIo(caf::actor_config& config) : Actor(config, "store_io") {}

  static pb::Done on(messages::StoreCall& call) {
    try {
      std::exchange(call.function, nullptr)();
    } catch (const std::bad_alloc&) {
      report_exception("a call to the store", std::current_exception());
    }
    return {};
  }
};

/// Counts the requests to a bucket, and their failures.
class CountedBucket final : public Bucket {
 public:
  CountedBucket(std::shared_ptr<Bucket> bucket, std::shared_ptr<core::Counters> counters)
      : bucket_(std::move(bucket)), counters_(std::move(counters)) {}

  Result<std::vector<core::store::Listed>> list(const std::string& folder,
                                                const Limit& limit) override {
    return counted(bucket_->list(folder, limit));
  }
  Status read(const std::string& folder, const std::string& name, std::uint64_t offset,
              std::span<const std::span<std::byte>> memory, const Limit& limit) override {
    return counted(bucket_->read(folder, name, offset, memory, limit));
  }
  Status create(const std::string& folder, const std::string& name,
                std::span<const std::span<const std::byte>> bytes, const Limit& limit) override {
    return counted(bucket_->create(folder, name, bytes, limit));
  }
  Status erase(const std::string& folder, const std::string& name, const Limit& limit) override {
    return counted(bucket_->erase(folder, name, limit));
  }

 private:
  template <class Outcome>
  Outcome counted(Outcome outcome) {
    const Code code = outcome.code();
    counters_->store_requests.add(1);
    if (is_failure(code) && code != Code::miss && code != Code::cancelled &&
        code != Code::checksum_mismatch) {
      counters_->store_errors.add(1);
    }
    return outcome;
  }

  const std::shared_ptr<Bucket> bucket_;
  const std::shared_ptr<core::Counters> counters_;
};

}  // namespace

StoreWorkers::StoreWorkers(ActorBase& owner, const StoreSetup& setup)
    : owner_(owner), placement_(setup.placement), shared_(std::make_shared<Shared>()) {
  shared_->bucket = std::make_shared<CountedBucket>(setup.bucket, setup.counters);
  shared_->memory = setup.memory;
  add_worker();
}

StoreWorkers::~StoreWorkers() {
  shared_->is_stopping = true;
  send_from_destructor([this] {
    for (const Worker& worker : workers_) tell_to_exit(worker.actor);
  });
}

void StoreWorkers::add_worker() {
  workers_.push_back({spawn<StoreIo>(owner_.system(), placement_)});
}

void StoreWorkers::submit(std::function<void()> work, std::function<void()> then) {
  if (std::ranges::min_element(workers_, {}, &Worker::calls)->calls != 0) {
    try {
      add_worker();
    } catch (const std::system_error&) {
      // The process is at its limit of threads, so the call waits for another.
    }
  }
  const auto idlest = std::ranges::min_element(workers_, {}, &Worker::calls);
  ++idlest->calls;
  owner_.ask(idlest->actor, messages::StoreCall{std::move(work)},
             [this, index = static_cast<std::size_t>(idlest - workers_.begin()),
              then = std::move(then)](const pb::Done&) {
               --workers_[index].calls;
               then();
             });
}

}  // namespace kvactor::actors
