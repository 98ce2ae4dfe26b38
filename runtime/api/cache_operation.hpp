#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "actors/base/send.hpp"
#include "actors/transfer/request.hpp"
#include "core/model/limits.hpp"
#include "core/model/tally.hpp"
#include "messages/steps.hpp"
#include "messages/wire.hpp"
#include "runtime/api/calls.hpp"

namespace kvactor::detail {

/// How long a caller polls for a reply from another host: a round trip on a fast network, with the
/// time that it takes to wake a thread there.
inline constexpr Duration reply_polling_time = std::chrono::microseconds(200);

/// An operation on a cache, whose result is a `Result<T>`.
template <class T>
class CacheOperation : public OperationState {
 public:
  explicit CacheOperation(const Call& call)
      : OperationState(call.cache->gate, call.meter),
        cache_(call.cache),
        selection_(call.selection),
        deadline_(call.deadline),
        epoch_(call.epoch),
        when_full_(call.options.when_full) {}

  /// Without a kind of traffic, it needs no credit.
  OperationPointer submit(std::optional<core::Traffic> traffic, std::uint64_t bytes = 0) {
    OperationPointer self = shared_from_this();
    const auto credit = traffic ? std::optional(core::Credit{id(), *traffic, bytes}) : std::nullopt;
    gate().submit(self, deadline_, credit, when_full_);
    return self;
  }

 protected:
  [[nodiscard]] ResultPointer failed(Status reason) const override {
    T value;
    if constexpr (std::is_same_v<T, Report>) {
      value.codes = failure_codes(selection_->blocks(), reason.code());
      for (std::size_t block = 0; block < value.codes.size(); ++block) {
        if (selection_->skips(block)) value.codes[block] = Code::skipped;
      }
      value.blocks = static_cast<std::size_t>(std::ranges::find_if(value.codes, is_failure) -
                                              value.codes.begin());
    }
    return std::make_shared<Result<T>>(std::move(reason), std::move(value));
  }

  void complete_with(Result<T> result) { complete(std::make_shared<Result<T>>(std::move(result))); }

  /// Requires a `KeepAlive`.
  [[nodiscard]] const actors::Route& route() const { return *cache_->route; }

  [[nodiscard]] pb::Context request_context() const {
    pb::Context context;
    context.set_operation_id(id());
    context.set_external_id(labels().external_id);
    context.set_trace_id(labels().trace_id);
    context.set_remaining_ns(std::max(deadline_ - gate().now(), Duration::zero()).count());
    return context;
  }

  [[nodiscard]] bool is_short() const {
    return selection_->blocks() * selection_->parts().size() <= core::short_call_items;
  }
  /// Whether `start` may try to do the work by the shared indexes. That is for the caller's own
  /// thread: an operation that has waited for its credit is started by another.
  [[nodiscard]] bool may_run_here() const {
    return is_started_by_caller() && route().runs_short_calls && gate().now() < deadline_;
  }

  /// Does some of the work on the caller's thread, as a span.
  template <class Work>
  auto traced(const core::Step& step, Work work) {
    core::SpanLog& spans = *cache_->counters->spans;
    if (!spans.is_on()) return work();
    const core::Time begun = spans.now();
    auto done = work();
    if (done) spans.add(step, labels(), begun, spans.now(), Code::ok);
    return done;
  }

  /// Sends a request. A failure ends the operation, and any other answer goes to `then`.
  template <class Receiver, class Request, class Then>
  void ask(const core::KeepAlive& keep_alive, const Receiver& receiver, Request request, Then then,
           actors::Runner runner = actors::Runner::scheduler) {
    core::SpanPointer span =
        messages::open_span(*cache_->counters, messages::step_of<Request>(), request.context());
    actors::ask(
        receiver, std::move(request),
        [this, keep_alive, self = shared_from_this(),
         then = std::move(then)](const messages::ReplyTo<Request>& answer) {
          if (Status status = messages::status_of(answer); !status) {
            stop(std::move(status));
          } else {
            guarded([&] { then(answer); });
          }
        },
        std::move(span), runner);
  }

  /// Calls `then` once the disk has made removals durable, and `with_spills` saves too. A disk may
  /// never answer, so an operation that is stopped withdraws its request, which frees its
  /// `KeepAlive`.
  template <class Then>
  void once_durable(const core::KeepAlive& keep_alive, bool with_spills, Then then) {
    if (!route().has_disk) {
      then(pb::Flushed());
      return;
    }
    const pb::Release release = messages::release_of(id(), request_context());
    auto take_back = std::make_shared<const std::function<void()>>(
        [keep_alive, route = &route(), release] { actors::tell(route->storage, release); });
    auto flush = messages::make<pb::Flush>(request_context());
    flush.set_cache(route().cache);
    flush.set_with_spills(with_spills);
    ask(keep_alive, route().storage, std::move(flush), std::move(then));
    on_stop(std::move(take_back));
  }

  const std::shared_ptr<CacheState> cache_;
  const std::shared_ptr<const core::Selection> selection_;
  const core::Time deadline_;
  const std::uint64_t epoch_;
  const WhenFull when_full_;
};

/// An operation that asks one actor about its blocks, a batch at a time, so that a million keys
/// hold up no other lookup.
template <class T>
class BatchedOperation : public CacheOperation<T> {
 public:
  using CacheOperation<T>::CacheOperation;

 protected:
  /// Calls `ask_about` with the request for `batch_`.
  virtual void send(const core::KeepAlive& keep_alive) = 0;
  /// Takes the answer about `batch_`. Returns whether the blocks after it matter.
  virtual bool absorb(const std::vector<Code>& codes) = 0;

  virtual Result<T> conclude() = 0;
  /// The last batch that matters has been answered.
  virtual void end(const core::KeepAlive& /*keep_alive*/) { this->complete_with(conclude()); }
  [[nodiscard]] virtual actors::Runner runner() const { return actors::Runner::scheduler; }

  /// `held` lives until the answer has been taken.
  template <class Receiver, class Request>
  void ask_about(const core::KeepAlive& keep_alive, const Receiver& receiver, Request request,
                 std::shared_ptr<void> held = {}) {
    this->ask(
        keep_alive, receiver, std::move(request),
        [this, keep_alive, held = std::move(held)](const messages::ReplyTo<Request>& answer) {
          take(keep_alive, messages::codes_of(answer));
        },
        runner());
  }

  /// Absorbs the codes for `batch_`, and goes on to the next batch or to the end.
  void take(const core::KeepAlive& keep_alive, const std::vector<Code>& codes) {
    if (!absorb(codes) || batch_.end_block == this->selection_->blocks()) {
      end(keep_alive);
    } else if (this->stop_code() == Code::ok) {
      start(keep_alive);
    }
  }

  std::size_t first_block_ = 0;
  core::Batch batch_;

 private:
  void start(const core::KeepAlive& keep_alive) final {
    first_block_ = batch_.end_block;
    batch_ = this->selection_->batch(first_block_);
    send(keep_alive);
  }
};

}  // namespace kvactor::detail
