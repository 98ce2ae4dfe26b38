#include "actors/transfer/transfer.hpp"

#include <algorithm>
#include <atomic>

#include <fmt/format.h>

#include "actors/base/ask.hpp"
#include "actors/base/spawning.hpp"
#include "actors/cluster/member.hpp"

namespace kvactor::actors {
namespace {

/// To the storage actor that keeps the chain.
template <class Notice>
void tell_keeper(const Route& route, const core::Selection& selection, Notice notice,
                 core::KeepAlive keep_alive) {
  Then then = [keep_alive = std::move(keep_alive)](const pb::Outcome&) {};
  notice.set_cache(route.cache);
  if (route.deposits()) {
    *notice.mutable_context() = route.cluster->to_home(notice.context(), selection);
    ask(route.cluster->member->leader, std::move(notice), std::move(then));
  } else {
    ask(route.storage, std::move(notice), std::move(then));
  }
}

std::string profiler_label(const Order& order) {
  const pb::Context context = order.client->context();
  return fmt::format("kvactor {} {} {}", order.direction == core::Direction::load ? "load" : "save",
                     context.external_id(), core::printable(context.trace_id()));
}

}  // namespace

Transfer::Transfer(caf::actor_config& config, Order order, core::GpuEvents after)
    : Actor(config, "transfer"),
      order_(std::move(order)),
      tally_(order_.selection->blocks()),
      after_(std::move(after)) {}

Transfer::behavior_type Transfer::make_behavior() {
  starting();
  if (after_.empty()) {
    next_batch();
  } else {
    // Before anything is pinned or reserved: the caller's work may take long.
    const auto interrupted = [client = order_.client] { return client->interrupted(); };
    ask(order_.fence_stream, messages::Await{std::move(after_), interrupted},
        [this](pb::Outcome& passed) {
          if (!stopped_by(messages::status_of(passed).code())) next_batch();
        });
  }
  return {
      [this](messages::Copied ended) {
        if (stopped_by(ended.code) || --jobs_running_ != 0) return;
        const auto jobs = std::exchange(jobs_, {});
        if (copying_) copying_->end(Code::ok);
        core::Counters& counters = *route().counters;
        (order_.direction == core::Direction::load ? counters.loaded_bytes : counters.saved_bytes)
            .add(jobs.front()->plan().total_bytes());
        copied(jobs.front()->plan().grant());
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

void Transfer::copy(const core::Grant& grant, const std::optional<Status>& so_far,
                    std::vector<std::shared_ptr<void>> kept, std::function<bool()> is_intact) {
  std::shared_ptr<void> held = order_.keep_alive;
  if (!kept.empty()) {
    kept.push_back(std::move(held));
    held = std::make_shared<decltype(kept)>(std::move(kept));
  }
  const std::vector<Device>& devices = order_.buffers->devices();
  copying_ = open_span(
      core::Step{Stage::copy, "copy", order_.gpu_streams.back() ? "gpu_stream" : "copy_stream"});
  for (std::size_t source = 0; source < devices.size(); ++source) {
    core::CopyJob::Watcher watcher{
        [client = order_.client] { return client->interrupted(); },
        [client = order_.client, so_far, source, is_intact](std::uint32_t layers, auto event) {
          if (!so_far || (is_intact && (event || !is_intact()))) return;
          client->announce_layers(layers, *so_far, source, std::move(event));
        },
        [self = handle()](Code code) { caf::anon_send(self, messages::Copied{code}); },
    };
    jobs_.push_back(std::make_shared<core::CopyJob>(
        core::CopyPlan(order_.direction, *order_.selection, order_.buffers, grant, devices[source]),
        order_.deadline, std::move(watcher), held,
        order_.gpu_streams[source] ? profiler_label(order_) : std::string()));
    ++jobs_running_;
    if (const auto& gpu_stream = order_.gpu_streams[source]) {
      caf::anon_send(gpu_stream, messages::Copy{jobs_.back()});
    } else {
      send_to_lanes(jobs_.back());
    }
  }
}

core::SpanPointer Transfer::open_span(const std::optional<core::Step>& step) const {
  if (!route().counters->spans->is_on()) return nullptr;
  return messages::open_span(*route().counters, step, request_context());
}

void Transfer::send_to_lanes(const std::shared_ptr<core::CopyJob>& job) {
  const auto lanes =
      std::span(route().lanes).first(std::min(route().lanes.size(), order_.max_lanes));
  const std::uint64_t chunks =
      core::divide_up(job->plan().total_bytes(), core::CopyPlan::chunk_bytes);
  // Small jobs are spread over the lanes by a number that no workload's rhythm can match.
  const std::uint64_t first = (lease_ * 0x9e3779b97f4a7c15U) >> 32U;
  for (std::uint64_t i = 0; i < std::min<std::uint64_t>(chunks, lanes.size()); ++i) {
    caf::anon_send(lanes[(first + i) % lanes.size()], messages::Copy{job});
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
  if (copying_) copying_->end(code);
  for (const auto* items : {&unsettled_, &deferred_, &absent_}) {
    for (const core::Item& item : *items) tally_.record(item.block, code);
  }
  tally_.fail_from(next_block_, *order_.selection, code);
  ending();

  Status status = tally_.first_failure();
  if (!status && code != Code::ok && code != status.code()) status = core::explained(code);
  if (!status && status.code() == known_cause_.code()) status = known_cause_;
  auto complete = [order = order_, release = messages::release_of(lease_, request_context()),
                   result = Result<Report>(std::move(status), tally_.take_report())]() mutable {
    if (release.lease() != 0) caf::anon_send(order.route->storage, std::move(release));
    order.client->deliver(std::move(result));
  };
  if (jobs_.empty()) {
    complete();
  } else {
    const auto last = std::make_shared<std::pair<std::atomic<std::size_t>, decltype(complete)>>(
        jobs_.size(), std::move(complete));
    for (const auto& job : std::exchange(jobs_, {})) {
      job->abandon([last] {
        if (--last->first == 0) last->second();
      });
    }
  }
  quit();
}

std::shared_ptr<const std::function<void()>> start_transfer(Order order, core::GpuEvents after) {
  // The handle must go before the pass, which keeps its actor system alive.
  struct Stopper {
    core::KeepAlive keep_alive;
    messages::TransferActor transfer;
    void operator()() const { caf::anon_send(transfer, messages::Stop{}); }
  };
  // Nothing may throw once the actor runs, so this is allocated first.
  auto stopper = std::make_shared<std::function<void()>>(Stopper{order.keep_alive, {}});
  const Spawning spawning;
  auto* spawn_transfer = order.direction == core::Direction::load ? spawn_load : spawn_save;
  if (order.staging) spawn_transfer = spawn_staged_copy;
  stopper->target<Stopper>()->transfer = spawn_transfer(std::move(order), std::move(after));
  return stopper;
}

void report_chain(const Route& route, const pb::Context& context, const core::Selection& selection,
                  core::OperationId claimant, core::KeepAlive keep_alive) {
  auto protect = messages::make<pb::Protect>(context, selection.chain());
  protect.set_claimant(claimant);
  tell_keeper(route, selection, std::move(protect), std::move(keep_alive));
}

void report_served(const Route& route, const pb::Context& context, const core::Selection& selection,
                   std::size_t known_blocks, core::KeepAlive keep_alive) try {
  auto served = messages::make<pb::Served>(context, selection.chain());

  served.set_known_blocks(known_blocks);
  tell_keeper(route, selection, std::move(served), std::move(keep_alive));
} catch (const std::bad_alloc&) {
  // A long chain takes megabytes. Eviction can do without it, and the operation must complete.
}

}  // namespace kvactor::actors
