#include "actors/transfer/transfer.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>

#include <fmt/format.h>

#include "actors/transfer/use_reports.hpp"
#include "core/observe/log.hpp"
#include "core/pool/budget.hpp"

namespace kvactor::actors {
namespace {

core::TransferPlan::Providers providers_of(Transfer& transfer, const TransferRequest& request) {
  const Route& route = *request.route;
  const Providers& usual = request.direction == core::Direction::load ? route.sources : route.sinks;
  const Providers& list = request.providers ? *request.providers : usual;
  return {list.size(), [&transfer, &list](std::size_t place, core::Assignment& assignment) {
            return list[place](transfer, assignment);
          }};
}

/// Whether the eviction policy must hear of the transfer's chain.
bool saves_to_cache(const TransferRequest& request) {
  return request.direction == core::Direction::save && !request.providers;
}

std::string profiler_label(const TransferRequest& request) {
  const pb::Context context = request.owner->context();
  return fmt::format("kvactor {} {} {}",
                     request.direction == core::Direction::load ? "load" : "save",
                     context.external_id(), core::printable(context.trace_id()));
}

}  // namespace

/// What must outlive the actor, which ends at once, for as long as its copy jobs touch memory.
struct Transfer::Completion {
  Completion(core::KeepAlive held, std::shared_ptr<TransferOwner> operation)
      : keep_alive(std::move(held)), owner(std::move(operation)) {}

  /// The actor calls this when it has set `result`, and so does each copy that it has abandoned.
  void count_down() {
    if (--awaited != 0) return;
    leases.clear();
    std::exchange(owner, nullptr)->deliver(std::move(*result));
  }

  std::optional<Status> status_to_announce(core::TransferPlan::CopyId copy) {
    const std::lock_guard lock(announcing_mutex);
    return copy == last_copy ? std::optional(so_far) : std::nullopt;
  }

  core::KeepAlive keep_alive;
  std::shared_ptr<TransferOwner> owner;
  std::map<core::TransferPlan::CopyId, std::shared_ptr<core::Lease>> leases;
  std::optional<Result<Report>> result;
  std::atomic<std::size_t> awaited = 1;
  /// Guards the next two, which copy streams read.
  std::mutex announcing_mutex;
  /// The copy whose layers are announced, or 0, and the load's status when that was decided.
  core::TransferPlan::CopyId last_copy = 0;
  Status so_far;
};

Transfer::Transfer(caf::actor_config& config, TransferRequest request, core::GpuEvents after)
    : Actor(config, "transfer"),
      request_(std::move(request)),
      completion_(std::make_shared<Completion>(request_.keep_alive, request_.owner)),
      after_(std::move(after)),
      plan_(*request_.selection, providers_of(*this, request_),
            request_.buffers ? std::nullopt
                             : std::optional(core::Budget(route().pool_bytes).prefetch_bytes())) {
  if (request_.is_move) plan_.count_no_hits();
}

void Transfer::on_start() {
  if (saves_to_cache(request_)) {
    report_chain(route(), request_context(), *request_.selection,
                 request_.session.value_or(request_context().operation_id()), request_.keep_alive);
  }
  if (after_.empty()) {
    advance();
  } else {
    // The caller's GPU work may take long, so nothing is pinned or reserved until it has passed.
    ask(request_.fence_stream, messages::Await{std::move(after_), request_.owner},
        [this](pb::Done& passed) {
          if (const Status status = messages::status_of(passed); !status) fail(status.code());
        });
  }
}

void Transfer::on(messages::Stop) {
  if (const Code code = interruption(); code != Code::ok) end(code);
}

/// Only an exception brings a transfer here that has not ended.
void Transfer::on_exit() {
  end(Code::internal_error);
}

void Transfer::advance() {
  if (has_ended_) return;
  if (const std::optional<Code> code = plan_.advance(interruption())) return end(*code);
  if (const auto last = plan_.last_copy(); last && completion_->last_copy != *last) {
    const std::lock_guard lock(completion_->announcing_mutex);
    completion_->so_far = plan_.tally().first_failure();
    completion_->last_copy = *last;
  }
  while (const auto wanted = plan_.take_copy()) start_copy(*wanted);
}

void Transfer::start_copy(const core::TransferPlan::Copy& wanted) {
  const core::Piece& piece = *wanted.piece;
  // A layer from memory that can be taken away is announced only once it is copied and checked,
  // and only to a caller who wants it.
  const bool needs_check = piece.lease && piece.lease->is_revocable();
  const std::weak_ptr<const core::Lease> lease = piece.lease;

  completion_->leases[wanted.id] = piece.lease;
  Copy& copy = copies_[wanted.id];
  copy.span = open_span(
      core::Step{Stage::copy, "copy", request_.gpu_streams.back() ? "gpu_stream" : "copy_stream"});
  const std::vector<Device>& devices = request_.buffers->devices();
  for (std::size_t device = 0; device < devices.size(); ++device) {
    core::CopyJob::Watcher watcher{
        [owner = request_.owner] { return owner->interrupted(); },
        [=, id = wanted.id, shared = completion_, owner = request_.owner](std::uint32_t layers,
                                                                          auto event) {
          const std::optional<Status> so_far = shared->status_to_announce(id);
          if (!so_far) return;
          if (needs_check) {
            if (event || !owner->has_asked_for_layers()) return;
            const auto held = lease.lock();
            if (!held || !held->is_intact()) return;
          }
          owner->announce_layers(layers, *so_far, device, std::move(event));
        },
        [self = handle(), id = wanted.id](Code code) {
          tell(self, messages::Copied{id, code});
        },
    };
    const messages::GpuStreamActor& gpu_stream = request_.gpu_streams[device];
    copy.jobs.push_back(std::make_shared<core::CopyJob>(
        core::CopyPlan(request_.direction, *request_.selection, request_.buffers, piece.grant,
                       devices[device]),
        request_.deadline, std::move(watcher), completion_,
        gpu_stream ? profiler_label(request_) : std::string()));
    ++copy.jobs_running;
    if (gpu_stream) {
      tell(gpu_stream, messages::Copy{copy.jobs.back()});
    } else {
      send_to_lanes(copy.jobs.back());
    }
  }
}

std::shared_ptr<core::BufferAccess> Transfer::buffer_access() {
  if (!buffer_access_ && request_.buffers && request_.buffers->is_cpu_only()) {
    buffer_access_ = std::make_shared<core::BufferAccess>(request_.selection, request_.buffers);
  }
  return buffer_access_;
}

void Transfer::send_to_lanes(const std::shared_ptr<core::CopyJob>& job) {
  const auto lanes =
      std::span(route().lanes).first(std::min(route().lanes.size(), request_.max_lanes));
  const std::uint64_t chunks =
      core::divide_up(job->plan().total_bytes(), core::CopyPlan::chunk_bytes);
  // Small jobs are spread over the lanes by a hash, which no workload's rhythm can match.
  const std::uint64_t first = (fresh_id() * 0x9e3779b97f4a7c15U) >> 32U;
  for (std::uint64_t i = 0; i < std::min<std::uint64_t>(chunks, lanes.size()); ++i) {
    tell(lanes[(first + i) % lanes.size()], messages::Copy{job});
  }
}

void Transfer::on(const messages::Copied& ended) {
  if (has_ended_) return;
  if (ended.code != Code::ok || interruption() != Code::ok) return fail(ended.code);
  Copy& copy = copies_.at(ended.copy);
  if (--copy.jobs_running != 0) return;
  if (copy.span) copy.span->end(Code::ok);
  core::Counters& counters = *route().counters;
  if (!request_.is_move) {
    (request_.direction == core::Direction::load ? counters.loaded_bytes : counters.saved_bytes)
        .add(copy.jobs.front()->plan().total_bytes());
  }
  copies_.erase(ended.copy);
  completion_->leases.erase(ended.copy);
  plan_.copied(ended.copy);
  advance();
}

Code Transfer::interruption() {
  if (const Code code = request_.owner->interrupted(); code != Code::ok) return code;
  return now() >= request_.deadline ? Code::sdk_timeout : Code::ok;
}

void Transfer::fail(Code code) {
  const Code interrupted = interruption();
  end(interrupted != Code::ok ? interrupted : code);
}

void Transfer::end(Code code) {
  if (std::exchange(has_ended_, true)) return;
  plan_.stop(code);
  core::Tally& tally = plan_.tally();
  if (saves_to_cache(request_) && !request_.session) {
    report_served(route(), request_context(), *request_.selection, tally.known_blocks(),
                  request_.keep_alive);
  }

  Status status = tally.first_failure();
  if (!status && code != Code::ok && code != status.code()) status = core::explained(code);
  if (!status && status.code() == known_cause_.code()) status = known_cause_;
  completion_->result.emplace(std::move(status), tally.take_report());
  for (const auto& [id, copy] : std::exchange(copies_, {})) {
    if (copy.span) copy.span->end(code);
    for (const auto& job : copy.jobs) {
      ++completion_->awaited;
      job->abandon([completion = completion_] { completion->count_down(); });
    }
  }
  if (buffer_access_) {
    ++completion_->awaited;
    buffer_access_->close([completion = completion_] { completion->count_down(); });
  }
  completion_->count_down();
  quit();
}

core::SpanPointer Transfer::open_span(const std::optional<core::Step>& step) const {
  if (!route().counters->spans->is_on()) return nullptr;
  return messages::open_span(*route().counters, step, request_context());
}

std::shared_ptr<const std::function<void()>> start_transfer(TransferRequest request,
                                                            core::GpuEvents after) {
  // The handle must be destroyed before the keep-alive, which keeps its actor system running.
  struct Stopper {
    core::KeepAlive keep_alive;
    messages::TransferActor transfer;
    void operator()() const { tell(transfer, messages::Stop{}); }
  };
  // Nothing may throw once the actor runs, so this is allocated first.
  auto stopper = std::make_shared<std::function<void()>>(Stopper{request.keep_alive, {}});
  caf::actor_system& system = *request.route->system;
  stopper->target<Stopper>()->transfer =
      spawn<Transfer>(system, Placement::scheduler, std::move(request), std::move(after));
  return stopper;
}

}  // namespace kvactor::actors
