#include <algorithm>
#include <map>

#include "actors/base/actor.hpp"
#include "actors/cluster/notices.hpp"
#include "core/cluster/adopters.hpp"

namespace kvactor::actors {
namespace {

/// The most moves that are under way at once.
constexpr std::size_t max_open_moves = 16;
/// After so many refusals in a row, nothing is offered until the pool has grown again.
constexpr int max_refusals = 4 * max_open_moves;

/// Asks other nodes to adopt the parts that this node's pool is about to evict. It copies nothing
/// and holds no slot: the adopter reads the parts as any load would, if they are still there.
class Donor final : public Actor<messages::DonorActor> {
 public:
  Donor(caf::actor_config& config, MemberPointer member)
      : Actor(config, "donor"), member_(std::move(member)), adopters_(member_->profile) {}

  void on(messages::Crowded) {
    refusals_ = 0;
    pick();
  }

  void on(const pb::Adopted& notice) {
    const auto open = open_.find(notice.move());
    if (open == open_.end()) return;
    const auto codes = messages::unpack<Code>(notice.codes());
    const auto moved = static_cast<std::size_t>(std::ranges::count(codes, Code::ok));
    if (codes.size() > open->second.move.items.size()) return;
    member_->counters->moved_out_parts.add(moved);
    if (moved != 0) {
      refusals_ = 0;
      adopters_.accepted(open->second.adopter);
    }
    end(open, codes, notice.is_refusal());
    if (moved != 0 || notice.is_refusal()) pick();
  }

  void on(messages::Tick) {
    for (auto next = open_.begin(); next != open_.end();) {
      const auto open = next++;
      open->second.expiry <= now() ? end(open, {}, true) : tick_by(open->second.expiry);
    }
  }

 private:
  struct OpenMove {
    core::Move move;
    core::cluster::NodeId adopter = 0;
    core::Time expiry;
  };
  using OpenMoves = std::map<std::uint64_t, OpenMove>;

  void on_start() override { tell(member_->storage, messages::WatchRoom{handle()}); }
  /// Storage may hold this actor's handle for longer. See `Leader::on_exit`.
  void on_exit() override { member_ = nullptr; }

  void pick() {
    if (is_picking_) {
      picks_again_ = true;
      return;
    }
    if (open_.size() == max_open_moves || refusals_ >= max_refusals) return;
    if (!member_->counters->has_leader) return;
    const core::cluster::NodeId adopter = adopters_.choose(member_->pools->all(now()), now());
    if (adopter == 0) return;
    is_picking_ = true;
    ask(member_->storage, messages::PickMoves{max_open_moves - open_.size()},
        [this, adopter](messages::PickedMoves& picked) {
          for (auto& [identity, move] : picked.moves) offer(adopter, identity, std::move(move));
          is_picking_ = false;
          if (std::exchange(picks_again_, false)) pick();
        });
  }

  void offer(core::cluster::NodeId adopter, const Key& identity, core::Move move) {
    const std::uint64_t id = member_->random_id();
    auto notice = messages::make<pb::Adopt>({}, move.items);
    notice.set_move(id);
    notice.set_origins(messages::pack(move.origins));
    send_notice(*member_, now(), identity, adopter, std::move(notice));
    // The adopter lets a move wait for one timeout, and gives it another to end.
    const core::Time expiry = now() + 3 * member_->timeout;
    open_.emplace(id, OpenMove{std::move(move), adopter, expiry});
    tick_by(expiry);
  }

  void end(OpenMoves::iterator open, std::vector<Code> codes, bool is_refusal) {
    if (is_refusal) {
      ++refusals_;
      adopters_.refused(open->second.adopter, now());
    }
    tell(member_->storage, messages::SettleMove{std::move(open->second.move), std::move(codes)});
    open_.erase(open);
  }

  MemberPointer member_;
  core::cluster::Adopters adopters_;
  OpenMoves open_;
  int refusals_ = 0;
  bool is_picking_ = false;
  bool picks_again_ = false;
};

}  // namespace

messages::DonorActor spawn_donor(caf::actor_system& system, MemberPointer member) {
  return spawn<Donor>(system, Placement::scheduler, std::move(member));
}

}  // namespace kvactor::actors
