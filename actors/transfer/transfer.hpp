#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "actors/base/actor.hpp"
#include "actors/base/pool_lease.hpp"
#include "actors/transfer/request.hpp"
#include "core/copy/buffer_access.hpp"
#include "core/transfer/plan.hpp"
#include "messages/steps.hpp"

namespace kvactor::actors {

/// The actor of one load, prefetch, save or write. Its plan decides which source or sink has each
/// block. The actor runs the copies, carries the providers' messages, and completes the operation
/// exactly once.
///
/// It never waits for another actor in order to end, since whatever it holds of theirs is a lease,
/// which gives itself back.
class Transfer final : public Actor<messages::TransferActor> {
 public:
  Transfer(caf::actor_config& config, TransferRequest request, core::GpuEvents after);

  void on(const messages::Copied& ended);
  void on(messages::Stop);

  // What sources and sinks may use.

  [[nodiscard]] const TransferRequest& request() const { return request_; }
  [[nodiscard]] const Route& route() const { return *request_.route; }
  [[nodiscard]] pb::Context request_context() const { return request_.owner->context(); }
  [[nodiscard]] std::uint64_t fresh_id() const { return request_.owner->fresh_id(); }
  [[nodiscard]] std::shared_ptr<PoolLease> new_pool_lease() const {
    return std::make_shared<PoolLease>(route().storage, fresh_id());
  }
  /// For a provider that copies by itself. It is null unless all buffers are in CPU memory.
  std::shared_ptr<core::BufferAccess> buffer_access();
  /// If the transfer fails with this code, it has this message in place of the general one.
  void explain(Status cause) { known_cause_ = std::move(cause); }

  /// Asks another actor, as a span of the operation. `then` runs in this actor's turn, unless the
  /// transfer has ended, and afterwards the plan acts on what it has reported. It runs even if the
  /// provider that asked has been destroyed, so a provider must not be `done` before its answers.
  template <class Receiver, class Message, class Then>
  void ask(const Receiver& receiver, Message message, Then then) {
    Actor::ask(
        receiver, std::move(message),
        [this, then = std::move(then)](ReplyTo<Message>& answer) mutable {
          then(answer);
          advance();
        },
        open_span(messages::step_of<Message>()));
  }

 private:
  struct Completion;
  /// The copy of one piece: a job for each device that the buffers are on.
  struct Copy {
    std::vector<std::shared_ptr<core::CopyJob>> jobs;
    std::size_t jobs_running = 0;
    core::SpanPointer span;
  };

  void on_start() override;
  void on_exit() override;

  void advance();
  void start_copy(const core::TransferPlan::Copy& wanted);
  void send_to_lanes(const std::shared_ptr<core::CopyJob>& job);

  /// `ok`, or why the operation must stop now.
  [[nodiscard]] Code interruption();
  /// Ends with `code`, unless the operation is interrupted, which then is the better explanation.
  void fail(Code code);
  /// Completes the operation as soon as no copy stream touches memory.
  void end(Code code);

  [[nodiscard]] core::SpanPointer open_span(const std::optional<core::Step>& step) const;

  const TransferRequest request_;
  const std::shared_ptr<Completion> completion_;
  core::GpuEvents after_;
  core::TransferPlan plan_;
  std::map<core::TransferPlan::CopyId, Copy> copies_;
  std::shared_ptr<core::BufferAccess> buffer_access_;
  Status known_cause_;
  bool has_ended_ = false;
};

}  // namespace kvactor::actors
