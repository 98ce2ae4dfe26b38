#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "actors/base/actor.hpp"
#include "actors/transfer/order.hpp"
#include "core/model/tally.hpp"
#include "messages/steps.hpp"

namespace kvactor::actors {

/// Carries one order out, a batch of blocks at a time, and completes it exactly once.
///
/// It never waits for another actor in order to end. All that it holds is named by ids that it
/// chose itself, so it can give everything back whatever answers are still on their way.
class Transfer : public Actor<messages::TransferActor> {
 protected:
  Transfer(caf::actor_config& config, Order order, core::GpuEvents after);

  /// Works on `unsettled_`, and in the end calls `next_batch`.
  virtual void run_batch() = 0;
  /// All of the grant that was given to `copy` is copied.
  virtual void copied(const core::Grant& grant) = 0;
  virtual void starting() {}
  /// The transfer is about to complete. `tally_` is final.
  virtual void ending() {}

  /// `Actor::ask`, as a span of the operation.
  template <class Answer = pb::Outcome, class Receiver, class Request>
  void ask(const Receiver& receiver, Request request,
           std::type_identity_t<std::function<void(Answer&)>> then) {
    Actor::ask<Answer>(
        receiver, std::move(request),
        messages::ending<Answer>(open_span(messages::step_of<Request>()), std::move(then)));
  }

  void next_batch();
  /// With `so_far`, layers are announced as they arrive. `kept` lives until no lane has the jobs.
  /// With `is_intact`, a layer is announced only once it is copied, and if that then holds.
  void copy(const core::Grant& grant, const std::optional<Status>& so_far = std::nullopt,
            std::vector<std::shared_ptr<void>> kept = {}, std::function<bool()> is_intact = {});

  /// Completes the order as soon as no lane touches memory. Unsettled blocks fail with `code`.
  void finish(Code code);
  /// Finishes if `code` is a failure or the client is interrupted.
  bool stopped_by(Code code);

  [[nodiscard]] const Route& route() const { return *order_.route; }
  [[nodiscard]] pb::Context request_context() const { return order_.client->context(); }
  [[nodiscard]] bool is_last_batch() const { return next_block_ == order_.selection->blocks(); }

  const Order order_;
  core::Tally tally_;
  /// The items of this batch whose fate is still open.
  std::vector<core::Item> unsettled_;
  /// More of those, which are left for a later step.
  std::vector<core::Item> deferred_;
  /// And those that are left for other nodes.
  std::vector<core::Item> absent_;
  /// The lease that this transfer holds or has asked for, or 0.
  core::LeaseId lease_ = 0;
  /// If the transfer fails with this code, it has this message in place of the general one.
  Status known_cause_;

 private:
  behavior_type make_behavior() final;
  void on_exit() final;

  [[nodiscard]] core::SpanPointer open_span(const std::optional<core::Step>& step) const;
  void send_to_lanes(const std::shared_ptr<core::CopyJob>& job);

  core::GpuEvents after_;
  std::size_t next_block_ = 0;
  /// One for each device.
  std::vector<std::shared_ptr<core::CopyJob>> jobs_;
  std::size_t jobs_running_ = 0;
  core::SpanPointer copying_;
  bool finished_ = false;
};

messages::TransferActor spawn_load(Order order, core::GpuEvents after);
messages::TransferActor spawn_save(Order order, core::GpuEvents after);
messages::TransferActor spawn_staged_copy(Order order, core::GpuEvents after);

}  // namespace kvactor::actors
