#include "actors/cluster/member.hpp"
#include "actors/sources/sources.hpp"
#include "actors/transfer/transfer.hpp"

namespace kvactor::actors {
namespace {

/// Starts a borrower actor, which finds the holders and borrows from them, and offers its pieces.
class PeerSource final : public core::Source {
 public:
  PeerSource(Transfer& transfer, core::Assignment& assignment)
      : transfer_(transfer), assignment_(assignment) {}
  ~PeerSource() override {
    if (borrower_) send_from_destructor([this] { tell_to_exit(borrower_); });
  }

  void start() override {
    borrower_ = spawn_borrower(transfer_.request(), assignment_.items(), transfer_.buffer_access());
    ask_for_next();
  }

  /// The borrower checks the piece with its holder, and a later answer settles it.
  void copied(core::Piece /*piece*/) override { ask_for_next(); }

  [[nodiscard]] core::Counter* hits() const override {
    return &transfer_.route().counters->peer_hits;
  }

 private:
  void ask_for_next() {
    transfer_.ask(borrower_, messages::Next{}, [this](messages::Borrowed& next) { take(next); });
  }

  void take(messages::Borrowed& next) {
    if (next.code != Code::ok) return assignment_.fail(next.code);
    if (!next.cause) transfer_.explain(std::move(next.cause));
    assignment_.also_count(next.from_disk, transfer_.route().counters->peer_disk_hits);
    assignment_.count_as(next.from_store, transfer_.route().counters->store_hits);
    assignment_.settle(next.settled, next.codes);
    if (!next.has_more) return assignment_.done();
    if (next.piece.grant.items.empty()) return ask_for_next();
    assignment_.offer(std::move(next.piece));
  }

  Transfer& transfer_;
  core::Assignment& assignment_;
  messages::BorrowerActor borrower_;
};

}  // namespace

std::unique_ptr<core::Source> peer_source(Transfer& transfer, core::Assignment& assignment) {
  const Member& member = *transfer.route().cluster->member;
  const bool is_in_grace = member.links && transfer.now() < member.neighbours->grace_until();
  if (!member.counters->has_leader && !is_in_grace) return nullptr;
  return std::make_unique<PeerSource>(transfer, assignment);
}

}  // namespace kvactor::actors
