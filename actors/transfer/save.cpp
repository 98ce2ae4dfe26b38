#include <algorithm>

#include "actors/cluster/member.hpp"
#include "actors/transfer/transfer.hpp"

namespace kvactor::actors {
namespace {

using messages::make;

/// A save's session outlasts its deadline by this much, so that a late save ends as a timeout.
constexpr Duration session_grace = std::chrono::seconds(1);

/// For each batch: learn which parts are this writer's; then, a window at a time, take slots, fill
/// them and hand them to the session. It holds no slots while it waits for more.
class SaveTransfer final : public Transfer {
 public:
  SaveTransfer(caf::actor_config& config, Order order, core::GpuEvents after)
      : Transfer(config, std::move(order), std::move(after)),
        claimant_(order_.session.value_or(request_context().operation_id())) {}

 private:
  void starting() override {
    if (!route().cluster && route().pool_bytes == 0) {
      known_cause_ = {Code::no_space, "there is no pool (memory.size is 0), and no cluster"};
    }
    report_chain(route(), request_context(), *order_.selection, claimant_, order_.keep_alive);
  }

  void run_batch() override {
    const auto then = [this](pb::Outcome& answer) { reserved(answer); };
    if (order_.session) {
      auto claim = make<pb::Claim>(request_context(), unsettled_);
      claim.set_write(*order_.session);
      if (order_.root == 0) {
        ask(route().session, std::move(claim), then);
      } else {
        *claim.mutable_context() = route().cluster->to_node(claim.context(), order_.root);
        ask(route().cluster->member->leader, std::move(claim), then);
      }
      return;
    }
    close_own_session();
    own_session_ = order_.client->fresh_id();
    auto begin = make<pb::Begin>(request_context(), unsettled_);
    begin.set_write(own_session_);
    begin.set_epoch(order_.epoch);
    expiry_ = order_.deadline + session_grace;
    begin.mutable_open()->set_expiry_ns((expiry_ - now()).count());
    ask(route().session, std::move(begin), then);
  }

  void reserved(const pb::Outcome& answer) {
    if (stopped_by(messages::status_of(answer).code())) return;
    const std::vector<Code> codes = messages::codes_of(answer);
    if (order_.session) expiry_ = core::deadline_after(now(), Duration(answer.expiry_ns()));
    std::vector<core::Item> ours;
    for (std::size_t i = 0; i < codes.size(); ++i) {
      if (codes[i] == Code::ok) {
        ours.push_back(unsettled_[i]);
      } else {
        tally_.record(unsettled_[i].block, codes[i]);
      }
    }
    unsettled_ = std::move(ours);
    next_window();
  }

  void next_window() {
    if (unsettled_.empty()) {
      next_batch();
      return;
    }
    lease_ = order_.client->fresh_id();
    const bool is_parked = order_.session && !route().deposits();
    core::Store::Demand demand{lease_, route().cache, claimant_, is_parked, unsettled_};
    ask<messages::Leased>(route().storage,
                          messages::Allocate{request_context(), std::move(demand), order_.may_wait},
                          [this](messages::Leased& leased) {
                            if (!stopped_by(leased.code)) copy(leased.grant);
                          });
  }

  void copied(const core::Grant& grant) override {
    auto filled = make<pb::Filled>(request_context(), grant.items);
    filled.set_write(order_.session.value_or(own_session_));

    filled.set_keep(order_.session.has_value());
    filled.set_root(order_.root);
    filled.set_epoch(order_.epoch);
    filled.set_expiry_ns((expiry_ - now()).count());
    if (route().deposits()) {
      deposit(grant, std::move(filled));
      return;
    }
    filled.set_lease(std::exchange(lease_, 0));
    ask(route().session, std::move(filled), [this](pb::Outcome& answer) { committed(answer); });
  }

  /// The slots are only staging. The chain's home reads them as it would any loan.
  void deposit(const core::Grant& grant, pb::Filled filled) {
    const ClusterRoute& cluster = *route().cluster;
    if (filled.root() == 0) filled.set_root(cluster.member->profile.id);
    auto request = make<pb::Deposit>(cluster.to_home(request_context(), *order_.selection));
    request.set_loan(loan_ = cluster.member->random_id());
    *request.mutable_slot_addresses() = messages::to_message(
        core::cluster::SlotAddresses::of(grant, cluster.member->memory->bytes()));
    *request.mutable_filled() = std::move(filled);
    request.set_claimant(claimant_);
    caf::anon_send(cluster.lender, messages::Consign{cluster.cache, loan_, std::exchange(lease_, 0),
                                                     grant, order_.deadline});
    ask(cluster.member->leader, std::move(request), [this](pb::Outcome& answer) {
      end_loan();
      if (!answer.message().empty()) known_cause_ = messages::status_of(answer);
      committed(answer);
    });
  }

  void end_loan() {
    if (loan_ == 0) return;
    pb::Return request;
    request.set_loan(std::exchange(loan_, 0));
    caf::anon_send(route().cluster->lender, std::move(request));
  }

  void committed(const pb::Outcome& answer) {
    const std::vector<Code> codes = messages::codes_of(answer);
    tally_.record(std::span(unsettled_).first(codes.size()), codes);
    unsettled_.erase(unsettled_.begin(), unsettled_.begin() + std::ssize(codes));
    // A chain is of no use past a gap.
    const bool is_full = std::ranges::count(codes, Code::no_space) != 0;
    if (!stopped_by(is_full ? Code::no_space : messages::status_of(answer).code())) next_window();
  }

  void ending() override {
    end_loan();
    if (order_.session) return;
    close_own_session();
    report_served(route(), request_context(), *order_.selection, tally_.known_blocks(),
                  order_.keep_alive);
  }

  void close_own_session() {
    if (own_session_ == 0) return;
    auto abort = make<pb::Abort>(request_context());
    abort.set_write(std::exchange(own_session_, 0));
    caf::anon_send(route().session, std::move(abort));
  }

  core::OperationId claimant_;
  core::WriteId own_session_ = 0;
  /// The session's.
  core::Time expiry_;
  std::uint64_t loan_ = 0;
};

}  // namespace

messages::TransferActor spawn_save(Order order, core::GpuEvents after) {
  caf::actor_system& system = *order.route->system;
  return system.spawn<SaveTransfer>(std::move(order), std::move(after));
}

}  // namespace kvactor::actors
