#include "actors/cluster/hand_back.hpp"
#include "actors/cluster/member.hpp"
#include "actors/sinks/sinks.hpp"
#include "actors/sinks/slot_writer.hpp"
#include "core/cluster/parcels.hpp"

namespace kvactor::actors {
namespace {

using core::shared_index::MappedPool;

/// A save looks for another home this often if its home is lost before it has granted anything.
constexpr int most_homes = 3;

/// All slots that a neighbour grants to one write. The neighbour keeps them from other uses until
/// this is destroyed, which is when no copy touches them any more.
class GrantedSlots final : public core::Lease {
 public:
  GrantedSlots(const ClusterRoute& cluster, MappedPool home, core::KeepAlive keep_alive)
      : keep_alive_(std::move(keep_alive)),
        cluster_(cluster),
        home_(std::move(home)),
        id_(cluster.member->random_id()) {}

  ~GrantedSlots() override {
    if (is_over_) return;
    hand_back_from_destructor(cluster_, [this] {
      auto request = messages::make<pb::ReturnSlots>(cluster_.to_node({}, home_.node));
      request.set_write(id_);
      hand_back(cluster_, std::move(request), {home_.node, home_.mapping}, keep_alive_);
    });
  }

  [[nodiscard]] const MappedPool& home() const { return home_; }
  [[nodiscard]] std::uint64_t id() const { return id_; }
  /// The neighbour has said that it has ended the write.
  void set_over() { is_over_ = true; }

 private:
  const core::KeepAlive keep_alive_;
  const ClusterRoute& cluster_;
  const MappedPool home_;
  const std::uint64_t id_;
  bool is_over_ = false;
};

/// Saves for a node without a pool, if the home of the chain is on the same host. The caller's
/// buffers are copied straight into slots that the home grants, a window at a time.
class NeighbourSink final : public core::Sink {
 public:
  NeighbourSink(Transfer& transfer, core::Assignment& assignment)
      : transfer_(transfer),
        assignment_(assignment),
        cluster_(*transfer.route().cluster),
        expiry_(transfer.request().deadline + session_grace) {}

  /// If the cluster has only one pool, nobody needs to be asked where the home is.
  void start() override {
    const auto view = transfer_.route().view(transfer_.request().epoch, transfer_.now());
    view.pools() == 1 && view.is_whole() ? begin(view.pool(1)) : find_home();
  }

  void copied(core::Piece piece) override {
    cluster_.member->counters->mapped_bytes.add(
        core::cluster::bytes_of(piece.grant.items, cluster_.cache->part_bytes));
    auto filled = messages::make<pb::SlotsFilled>(to_home());
    filled.set_write(slots_->id());
    transfer_.ask(cluster_.member->leader, std::move(filled),
                  [this, count = piece.grant.items.size()](const pb::Granted& answer) {
                    committed(count, answer);
                  });
  }

 private:
  [[nodiscard]] pb::Context to_home() const {
    pb::Context context = cluster_.to_node(transfer_.request_context(), slots_->home().node);
    // A request without any time would have no deadline.
    context.set_remaining_ns(std::max<std::int64_t>(context.remaining_ns(), 1));
    return context;
  }

  void fail(const Status& why) {
    if (!why.message().empty()) transfer_.explain(why);
    assignment_.fail(why.code());
  }

  void find_home() {
    auto query = messages::make<pb::FindHome>(transfer_.request_context());
    query.set_chain(ClusterRoute::digest_of(*transfer_.request().selection));
    transfer_.ask(cluster_.cache->meta_lookup, std::move(query), [this](const pb::Holders& found) {
      if (const Status status = messages::status_of(found); !status) return fail(status);
      if (found.nodes_size() != 1) return fail(messages::malformed());
      if (found.nodes(0).host() != cluster_.member->profile.host) return assignment_.done();
      transfer_.ask(cluster_.membership, messages::MapPool{found.nodes(0).node()},
                    [this](const messages::Mapped& mapped) {
                      if (mapped.pool.memory) return begin(mapped.pool);
                      retry({Code::unreachable,
                             "the pool of the node on this host that keeps "
                             "these blocks could not be mapped"});
                    });
    });
  }

  void retry(const Status& why) {
    slots_ = nullptr;
    ++homes_ < most_homes ? find_home() : fail(why);
  }

  void begin(const MappedPool& home) {
    slots_ = std::make_shared<GrantedSlots>(cluster_, home, transfer_.request().keep_alive);
    if (is_claimed_) return ask_for_slots();
    is_claimed_ = true;
    unwritten_ = assignment_.items();
    if (!transfer_.request().session) return ask_for_slots();
    claim_in_session(transfer_, unwritten_, [this](const pb::Claimed& claimed) {
      if (const Code code = messages::code_in(claimed); code != Code::ok) {
        slots_->set_over();
        return assignment_.fail(code);
      }
      expiry_ = core::deadline_after(transfer_.now(), Duration(claimed.expiry_ns()));
      unwritten_ = settle_unwanted(assignment_, unwritten_, messages::codes_of(claimed));
      ask_for_slots();
    });
  }

  void ask_for_slots() {
    if (unwritten_.empty()) return finish();
    const TransferRequest& request = transfer_.request();
    auto ask = messages::make<pb::AskSlots>(to_home(), unwritten_);
    ask.set_write(slots_->id());
    ask.set_mapping(slots_->home().mapping);
    ask.set_epoch(request.epoch);
    ask.set_expiry_ns((expiry_ - transfer_.now()).count());
    ask.set_claimant(request.session.value_or(ask.context().operation_id()));
    ask.set_may_wait(request.may_wait);
    ask.set_uses_gpu(request.buffers->devices() != std::vector{Device::cpu()});
    if (request.numa_node) ask.set_numa_node(*request.numa_node);
    if (request.session) {
      ask.set_session(*request.session);
      ask.set_root(request.root != 0 ? request.root : cluster_.member->profile.id);
    }
    transfer_.ask(cluster_.member->leader, std::move(ask), [this](const pb::Granted& answer) {
      const Status status = messages::status_of(answer);
      if (status.code() == Code::unreachable || status.code() == Code::not_leader) {
        return retry(status);
      }
      const std::vector<Code> codes = messages::codes_of(answer);
      if (codes.size() == unwritten_.size()) {
        unwritten_ = settle_unwanted(assignment_, unwritten_, codes);
      }
      next_window(answer);
    });
  }

  void committed(std::size_t count, const pb::Granted& answer) {
    const std::vector<Code> codes = messages::codes_of(answer);
    if (codes.size() == count) {
      assignment_.settle(std::span(unwritten_).first(count), codes);
      unwritten_.erase(unwritten_.begin(), unwritten_.begin() + std::ssize(codes));
    } else if (answer.code() == 0) {
      return fail(messages::malformed());
    }
    next_window(answer);
  }

  void next_window(const pb::Granted& answer) {
    if (const Status status = messages::status_of(answer); !status) return fail(status);
    const std::size_t count = answer.item_count();
    if (count > unwritten_.size() || (count == 0) != unwritten_.empty()) {
      return fail(messages::malformed());
    }
    if (count == 0) return finish();
    const auto window = std::span(unwritten_).first(count);
    auto grant = messages::from_message(answer.slot_addresses())
                     .in(slots_->home().memory->bytes(), {window.begin(), window.end()},
                         cluster_.cache->part_bytes);
    grant ? assignment_.offer({std::move(*grant), slots_}) : fail(messages::malformed());
  }

  void finish() {
    slots_->set_over();
    assignment_.done();
  }

  Transfer& transfer_;
  core::Assignment& assignment_;
  const ClusterRoute& cluster_;
  core::Time expiry_;
  std::shared_ptr<GrantedSlots> slots_;
  int homes_ = 0;
  bool is_claimed_ = false;
  std::vector<core::Item> unwritten_;
};

}  // namespace

std::unique_ptr<core::Sink> neighbour_sink(Transfer& transfer, core::Assignment& assignment) {
  return std::make_unique<NeighbourSink>(transfer, assignment);
}

}  // namespace kvactor::actors
