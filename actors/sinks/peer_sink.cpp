#include "actors/cluster/landing.hpp"
#include "actors/sinks/sinks.hpp"
#include "actors/sinks/slot_writer.hpp"

namespace kvactor::actors {
namespace {

/// The slots that the caller's buffers are copied to are only staging. Each filled window is lent
/// to the node on another host that keeps the chain, which receives it into its own pool.
class PeerSink final : public core::Sink {
 public:
  PeerSink(Transfer& transfer, core::Assignment& assignment)
      : transfer_(transfer),
        cluster_(*transfer.route().cluster),
        writer_(transfer, assignment, false) {}
  ~PeerSink() override { end_loan(); }

  void start() override { writer_.start(); }

  void copied(core::Piece piece) override {
    const Member& member = *cluster_.member;
    const TransferRequest& request = transfer_.request();
    auto deposit = messages::make<pb::Deposit>(
        cluster_.to_home(transfer_.request_context(), *request.selection));
    loan_ = member.random_id();
    deposit.set_loan(loan_);
    deposit.set_claimant(writer_.claimant());
    *deposit.mutable_filled() = writer_.describe(piece.grant);
    if (request.root == 0) deposit.mutable_filled()->set_root(member.profile.id);

    tell(cluster_.lender, messages::Consign{cluster_.cache, loan_, writer_.take_lease(),
                                            std::move(piece.grant), request.deadline});
    transfer_.ask(member.leader, std::move(deposit), [this](pb::Codes& answer) {
      end_loan();
      if (!answer.message().empty()) transfer_.explain(messages::status_of(answer));
      writer_.committed(answer);
    });
  }

 private:
  void end_loan() {
    if (loan_ == 0) return;
    send_from_destructor([this] { tell(cluster_.lender, return_of({}, std::exchange(loan_, 0))); });
  }

  Transfer& transfer_;
  const ClusterRoute& cluster_;
  SlotWriter writer_;
  std::uint64_t loan_ = 0;
};

}  // namespace

std::unique_ptr<core::Sink> peer_sink(Transfer& transfer, core::Assignment& assignment) {
  return std::make_unique<PeerSink>(transfer, assignment);
}

}  // namespace kvactor::actors
