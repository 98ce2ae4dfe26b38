#include "actors/transfer.hpp"

#include <algorithm>

#include "actors/ask.hpp"

namespace kvactor::actors {

Transfer::Transfer(caf::actor_config& config, Order order)
    : Actor(config, "transfer"), order_(std::move(order)), tally_(order_.selection->blocks()) {}

Transfer::behavior_type Transfer::make_behavior() {
  starting();
  next_batch();
  return {
      [this](messages::Copied ended) {
        const std::shared_ptr<core::CopyJob> job = std::move(job_);
        if (!stopped_by(ended.code)) copied(job->plan().grant());
      },
      [this](messages::Stop) { stopped_by(Code::ok); },
  };
}

/// Only an exception gets here unfinished.
void Transfer::on_exit() {
  finish(Code::internal_error);
}

void Transfer::next_batch() {
  unsettled_.clear();
  while (unsettled_.empty() && !is_last_batch()) {
    core::Batch batch = order_.selection->batch(next_block_);
    next_block_ = batch.end_block;
    unsettled_ = std::move(batch.items);
  }
  if (unsettled_.empty()) {
    finish(Code::ok);
  } else if (!stopped_by(Code::ok)) {
    run_batch();
  }
}

void Transfer::copy(core::Grant grant, std::function<void(std::uint32_t)> layers_done) {
  core::CopyJob::Watcher watcher{
      [client = order_.client] { return client->interrupted(); },
      std::move(layers_done),
      [self = handle()](Code code) { caf::anon_send(self, messages::Copied{code}); },
  };
  job_ = std::make_shared<core::CopyJob>(
      core::CopyPlan(order_.direction, *order_.selection, order_.buffers, std::move(grant)),
      order_.deadline, std::move(watcher), order_.pass);

  const auto& lanes = route().lanes;
  const std::uint64_t chunks =
      core::divide_up(job_->plan().total_bytes(), core::CopyPlan::chunk_bytes);
  // Small jobs are spread over the lanes by a number that no workload's rhythm can match.
  const std::uint64_t first = (lease_ * 0x9e3779b97f4a7c15U) >> 32U;
  for (std::uint64_t i = 0; i < std::min<std::uint64_t>(chunks, lanes.size()); ++i) {
    caf::anon_send(lanes[(first + i) % lanes.size()], messages::Copy{job_});
  }
}

bool Transfer::stopped_by(Code code) {
  if (const Code interrupted = order_.client->interrupted(); interrupted != Code::ok) {
    code = interrupted;
  } else if (now() >= order_.deadline) {
    code = Code::sdk_timeout;
  }
  if (code != Code::ok) finish(code);
  return finished_;
}

void Transfer::finish(Code code) {
  if (std::exchange(finished_, true)) return;
  for (const core::Item& item : unsettled_) tally_.record(item.block, code);
  tally_.fail_from(next_block_, *order_.selection, code);
  ending();

  Status status = tally_.first_failure();
  if (!status && code != Code::ok && code != status.code()) status = {code, core::explain(code)};
  auto release = messages::make<pb::Release>(request_context());
  release.set_lease(lease_);
  auto complete = [order = order_, release = std::move(release),
                   result = Result<Report>(std::move(status), tally_.take_report())]() mutable {
    if (release.lease() != 0) caf::anon_send(order.route->storage, std::move(release));
    order.client->deliver(std::move(result));
  };
  if (job_) {
    std::exchange(job_, {})->abandon(std::move(complete));
  } else {
    complete();
  }
  quit();
}

std::shared_ptr<const std::function<void()>> start_transfer(Order order) {
  // The handle must go before the pass, which keeps its actor system alive.
  struct Stopper {
    std::shared_ptr<void> pass;
    messages::TransferActor transfer;
    void operator()() const { caf::anon_send(transfer, messages::Stop{}); }
  };
  // Nothing may throw once the actor runs, so this is allocated first.
  auto stopper = std::make_shared<std::function<void()>>(Stopper{order.pass, {}});
  const bool is_load = order.direction == core::Direction::load;
  stopper->target<Stopper>()->transfer = (is_load ? spawn_load : spawn_save)(std::move(order));
  return stopper;
}

void report_served(const Route& route, const pb::Context& context, const core::Selection& selection,
                   std::size_t known_blocks, std::shared_ptr<void> pass) try {
  auto served = messages::make<pb::Served>(context, selection.chain());
  served.set_cache(route.cache);
  served.set_known_blocks(known_blocks);
  actors::ask(route.storage, std::move(served), [pass = std::move(pass)](const pb::Outcome&) {});
} catch (const std::bad_alloc&) {
  // A long chain takes megabytes. Eviction can do without it, and the operation must complete.
}

}  // namespace kvactor::actors
