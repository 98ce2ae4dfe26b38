#include <algorithm>
#include <atomic>
#include <deque>
#include <map>

#include "actors/base/actor.hpp"
#include "actors/cluster/notices.hpp"
#include "actors/sources/sources.hpp"
#include "core/copy/slot_buffers.hpp"
#include "core/pool/budget.hpp"
#include "core/pool/item_lists.hpp"
#include "core/pool/overflow.hpp"

namespace kvactor::actors {
namespace {

/// So many moves run at once, since each spends most of its time waiting for messages. Further ones
/// wait, and are refused if too many do.
constexpr std::size_t max_running_moves = 16;
constexpr std::size_t max_waiting_moves = 256;
/// Copy streams take jobs by deadline, so with this one a move gives way to every caller's work.
/// The adopter stops it long before.
constexpr Duration last_in_line = std::chrono::hours(1);

/// The owner of the transfer that reads a move's parts into fresh slots.
class MoveRead final : public TransferOwner {
 public:
  MoveRead(MemberPointer member, messages::AdopterActor adopter, core::WriteId write,
           std::shared_ptr<PoolLease> slots)
      : member_(std::move(member)),
        adopter_(std::move(adopter)),
        write_(write),
        slots_(std::move(slots)) {}

  void interrupt(Code code) { interrupted_ = code; }

  [[nodiscard]] Code interrupted() const override { return interrupted_; }
  [[nodiscard]] pb::Context context() const override {
    return messages::context_for(member_->timeout);
  }
  std::uint64_t fresh_id() override { return member_->fresh_id(); }
  void announce_layers(std::uint32_t /*layers*/, const Status& /*so_far*/, std::size_t /*device*/,
                       std::shared_ptr<const core::GpuEvent> /*event*/) override {}
  [[nodiscard]] bool has_asked_for_layers() const override { return false; }
  bool withhold_layers() override { return true; }
  void deliver(Result<Report> result) override {
    slots_ = nullptr;
    tell(adopter_, messages::MoveWasRead{write_, std::move(result->codes)});
  }

 private:
  const MemberPointer member_;
  const messages::AdopterActor adopter_;
  const core::WriteId write_;
  /// Keeps the slots for as long as a copy may touch them.
  std::shared_ptr<PoolLease> slots_;
  std::atomic<Code> interrupted_ = Code::ok;
};

/// Takes parts that other nodes are about to evict into this node's free room.
///
/// It reserves the parts in a session, takes slots, loads the parts into those slots, and finishes
/// the session. So a removal either comes before the reservation, and then the load's fence hides
/// the part, or after it, and then voids it.
class Adopter final : public Actor<messages::AdopterActor> {
 public:
  Adopter(caf::actor_config& config, MemberPointer member, HoldRoute hold_route)
      : Actor(config, "adopter"), member_(std::move(member)), hold_route_(std::move(hold_route)) {}

  void on(pb::Adopt& notice, const Reply<>& answer) {
    const auto items = messages::items_of(notice);
    if (!core::Overflow::is_move(items)) return answer.fail(messages::malformed());
    Adoption adoption{notice.move(),
                      messages::sender_of(notice).node(),
                      messages::cache_of(notice),
                      {items.begin(), items.end()},
                      messages::unpack<core::Origin>(notice.origins()),
                      now() + member_->timeout,
                      answer};
    adoption.origins.resize(items.size());
    if (waiting_.size() == max_waiting_moves) return report(adoption, true);
    waiting_.push_back(std::move(adoption));
    begin_next();
  }

  void on(const messages::MoveWasRead& notice) { publish(running_.at(notice.write), notice.codes); }

  void on(messages::Recall order) {
    const auto is_recalled = [&](const Adoption& each) {
      return !order.node || each.donor == *order.node;
    };
    for (Adoption& adoption : waiting_) {
      if (is_recalled(adoption)) adoption.deadline = now();
    }
    for (auto& [write, adoption] : running_) {
      if (is_recalled(adoption)) stop(adoption, Code::unreachable);
    }
  }

  void on(messages::Tick) {
    for (auto& [write, adoption] : running_) {
      adoption.deadline <= now() ? stop(adoption, Code::sdk_timeout) : tick_by(adoption.deadline);
    }
  }

 private:
  struct Adoption {
    std::uint64_t move = 0;
    core::cluster::NodeId donor = 0;
    Key identity;
    std::vector<core::Item> items;
    std::vector<core::Origin> origins;
    /// For its beginning while it waits, and then for its end.
    core::Time deadline;
    /// The cache stays open until this is called.
    Reply<> answer;
    /// For each item, `ok` once this node has it.
    std::vector<Code> codes = std::vector(items.size(), Code::miss);

    /// Keeps the node's actors running, and so is destroyed after the members below.
    std::shared_ptr<HeldRoute> held{};
    std::uint64_t size_bytes = 0;
    core::WriteId write = 0;
    std::uint64_t epoch = 0;
    std::shared_ptr<PoolLease> slots{};
    std::vector<core::Item> slotted{};
    std::shared_ptr<MoveRead> read{};
    std::shared_ptr<const std::function<void()>> stop_transfer{};
  };

  void on_exit() override {
    waiting_.clear();
    running_.clear();
    hold_route_ = nullptr;
    member_ = nullptr;
  }

  void begin_next() {
    const core::Budget budget(member_->profile.pool_bytes);
    while (!waiting_.empty() && running_.size() < max_running_moves &&
           running_bytes_ < budget.adoptions_bytes()) {
      Adoption next = std::move(waiting_.front());
      waiting_.pop_front();
      if (now() < next.deadline && member_->counters->has_leader)
        next.held = hold_route_(next.identity);
      if (!next.held) {
        report(next, true);
        continue;
      }
      const core::WriteId write = next.write = member_->fresh_id();
      reserve(running_.emplace(write, std::move(next)).first->second);
    }
  }

  void reserve(Adoption& adoption) {
    const messages::SharedCache& cache = *adoption.held->route.cluster->cache;
    running_bytes_ += adoption.size_bytes = core::bytes_of(adoption.items, cache.part_bytes);
    adoption.epoch = *cache.epoch;
    adoption.deadline = now() + member_->timeout;
    auto begin = messages::make<pb::Begin>({}, adoption.items);
    begin.set_write(adoption.write);
    begin.set_epoch(adoption.epoch);
    begin.set_is_local(true);
    begin.mutable_open()->set_expiry_ns((2 * member_->timeout).count());
    ask(cache.session, std::move(begin), [this, &adoption](const pb::Codes& begun) {
      take_slots(adoption, messages::codes_of(begun));
    });
  }

  void take_slots(Adoption& adoption, const std::vector<Code>& reserved) {
    const core::CacheId cache = adoption.held->route.cache;
    std::vector<core::Item> wanted;
    std::vector<core::Item> stored;
    for (std::size_t i = 0; i < reserved.size(); ++i) {
      if (reserved[i] == Code::ok) wanted.push_back(adoption.items[i]);
      if (reserved[i] != Code::already_stored) continue;
      stored.push_back(adoption.items[i]);
      adoption.codes[i] = Code::ok;
    }
    if (!stored.empty()) tell(member_->storage, messages::KeepParts{cache, std::move(stored)});
    if (wanted.empty()) return end(adoption, false);

    adoption.slots = member_->new_pool_lease();
    core::SlotRequest demand{adoption.slots->id(), cache, adoption.write, false, std::move(wanted)};
    demand.role = core::Role::adopted;
    ask(member_->storage, messages::Allocate{{}, std::move(demand), false},
        [this, &adoption](const messages::Leased& leased) {
          const bool goes_on = leased.code == Code::ok && now() < adoption.deadline;
          goes_on ? read_into(adoption, leased.grant) : end(adoption, true);
        });
  }

  void read_into(Adoption& adoption, const core::Grant& slots) {
    const Route& route = adoption.held->route;
    core::SlotBuffers target = core::as_buffers(slots, route.cluster->cache->part_bytes);
    adoption.slotted = slots.items;
    messages::KeepOrigins copied{adoption.slots->id(), {}};
    for (const core::Item& item : slots.items)
      copied.origins.push_back(adoption.origins[item.block]);
    tell(member_->storage, std::move(copied));
    adoption.read = std::make_shared<MoveRead>(member_, handle(), adoption.write, adoption.slots);
    TransferRequest request;
    request.keep_alive = adoption.held;
    request.route = &route;
    request.owner = adoption.read;
    request.selection = std::move(target.selection);
    request.buffers = std::move(target.buffers);
    request.epoch = adoption.epoch;
    request.deadline = now() + last_in_line;
    request.gpu_streams.emplace_back();
    request.providers = std::make_shared<const Providers>(Providers{neighbour_source, peer_source});
    request.is_move = true;
    adoption.stop_transfer = start_transfer(std::move(request), {});
    tick_by(adoption.deadline);
  }

  void stop(Adoption& adoption, Code code) {
    adoption.deadline = now();
    if (!adoption.stop_transfer) return;
    adoption.read->interrupt(code);
    (*adoption.stop_transfer)();
  }

  /// `loaded` has a code for each item that has slots.
  void publish(Adoption& adoption, const std::vector<Code>& loaded) {
    adoption.stop_transfer = nullptr;
    if (std::ranges::count(loaded, Code::ok) == 0) {
      // Parts that were evicted or removed meanwhile say nothing against another move.
      const auto is_fault = [](Code code) { return code != Code::miss && code != Code::voided; };
      return end(adoption, std::ranges::any_of(loaded, is_fault));
    }
    const messages::SessionActor& session = adoption.held->route.session;
    auto filled = messages::make<pb::Filled>({}, adoption.slotted);
    filled.set_write(adoption.write);
    filled.set_lease(adoption.slots->detach());
    filled.set_keep(true);
    tell(session, std::move(filled));

    // With time in its context, it is answered when every node can find the parts here.
    auto finish = messages::make<pb::Finish>(messages::context_for(member_->timeout));
    finish.set_write(adoption.write);
    finish.mutable_skip()->Resize(static_cast<int>(adoption.items.size()), true);
    for (std::size_t i = 0; i < loaded.size(); ++i) {
      finish.set_skip(static_cast<int>(adoption.slotted[i].block), loaded[i] != Code::ok);
    }
    ask(session, std::move(finish), [this, &adoption](const pb::Codes& finished) {
      const std::vector<Code> codes = messages::codes_of(finished);
      for (std::size_t i = 0; i < codes.size(); ++i) {
        if (codes[i] != Code::ok) continue;
        adoption.codes[i] = Code::ok;
        member_->counters->moved_in_parts.add(1);
      }
      end(adoption, false);
    });
  }

  void end(const Adoption& adoption, bool is_refusal) {
    const core::WriteId write = adoption.write;
    tell(adoption.held->route.session, messages::abort_of(write));
    report(adoption, is_refusal);
    running_bytes_ -= adoption.size_bytes;
    running_.erase(write);
    begin_next();
  }

  void report(const Adoption& adoption, bool is_refusal) {
    pb::Adopted notice;
    notice.set_move(adoption.move);
    notice.set_codes(messages::pack(adoption.codes));
    notice.set_is_refusal(is_refusal);
    send_notice(*member_, now(), adoption.identity, adoption.donor, std::move(notice));
    adoption.answer({});
  }

  MemberPointer member_;
  HoldRoute hold_route_;
  std::deque<Adoption> waiting_;
  /// Each waits for one answer, whose handler alone may end it.
  std::map<core::WriteId, Adoption> running_;
  std::uint64_t running_bytes_ = 0;
};

}  // namespace

messages::AdopterActor spawn_adopter(caf::actor_system& system, MemberPointer member,
                                     HoldRoute hold_route) {
  return spawn<Adopter>(system, Placement::scheduler, std::move(member), std::move(hold_route));
}

}  // namespace kvactor::actors
