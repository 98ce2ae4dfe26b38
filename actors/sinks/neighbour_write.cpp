#include "actors/cluster/hand_back.hpp"
#include "actors/sinks/home_write.hpp"
#include "core/pool/item_lists.hpp"

namespace kvactor::actors {
namespace {

using core::shared_index::MappedPool;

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

class NeighbourWrite final : public HomeWrite {
 public:
  NeighbourWrite(Setup setup, MappedPool pool)
      : HomeWrite(std::move(setup)),
        slots_(std::make_shared<GrantedSlots>(cluster(), std::move(pool),
                                              transfer().request().keep_alive)) {}

  void start() override {
    const TransferRequest& request = transfer().request();
    pb::AskSlots ask = terms();
    ask.set_write(slots_->id());
    ask.set_mapping(slots_->home().mapping);
    ask.set_uses_gpu(!request.buffers->is_cpu_only());
    if (request.numa_node) ask.set_numa_node(*request.numa_node);

    auto protect = messages::make<pb::Protect>(to_home(), request.selection->chain());
    protect.set_claimant(ask.claimant());
    tell(cluster().member->leader, std::move(protect));
    ask_home(std::move(ask));
  }

  void copied(core::Piece piece) override {
    cluster().member->counters->mapped_bytes.add(
        core::bytes_of(piece.grant.items, cluster().cache->part_bytes));
    auto filled = messages::make<pb::SlotsFilled>(to_home());
    filled.set_write(slots_->id());
    ask_home(std::move(filled));
  }

 private:
  template <class Request>
  void ask_home(Request request) {
    transfer().ask(cluster().member->leader, std::move(request),
                   [this](const pb::Granted& answer) { granted(answer); });
  }

  void granted(const pb::Granted& answer) {
    Status status = take(answer);
    if (status && window().empty()) {
      slots_->set_over();
    } else if (status) {
      auto grant = messages::from_message(answer.slot_addresses())
                       .in(slots_->home().memory->bytes(), {window().begin(), window().end()},
                           cluster().cache->part_bytes);
      if (grant) return assignment().offer({std::move(*grant), slots_});
      status = messages::malformed();
    }
    slots_ = nullptr;
    end(status);
  }

  std::shared_ptr<GrantedSlots> slots_;
};

}  // namespace

std::unique_ptr<HomeWrite> neighbour_write(HomeWrite::Setup setup, MappedPool pool) {
  return std::make_unique<NeighbourWrite>(std::move(setup), std::move(pool));
}

}  // namespace kvactor::actors
