#include <deque>
#include <map>
#include <mutex>
#include <numeric>

#include "actors/base/actor.hpp"
#include "actors/cluster/member.hpp"
#include "core/cluster/parcels.hpp"
#include "core/model/tally.hpp"
#include "core/pool/budget.hpp"

namespace kvactor::actors {
namespace {

using core::cluster::Fabric;
using core::cluster::NodeId;

std::uint64_t bytes_of(const Fabric::Memory& parcel) {
  return std::transform_reduce(parcel.begin(), parcel.end(), std::uint64_t{0}, std::plus(),
                               [](std::span<std::byte> bytes) { return bytes.size(); });
}

/// Lets other threads wake a device that only its actor may destroy.
class Waker {
 public:
  void attach(Fabric* device) {
    const std::lock_guard lock(mutex_);
    device_ = device;
  }
  void wake() {
    const std::lock_guard lock(mutex_);
    if (device_ != nullptr) device_->wake();
  }

 private:
  std::mutex mutex_;
  Fabric* device_ = nullptr;
};

/// Moves parcels between this host and others, and checksums them at both ends. It starts its
/// device on first need.
///
/// A node can be in the cluster while its parcels do not arrive. After `timeouts.peer` of that,
/// requests for them fail at once for as long again.
///
/// A parcel that has begun to arrive keeps its slots for as long as its sender stays frozen. So
/// only an eighth of the pool is asked of one node at a time.
class FabricActor final : public Actor<messages::FabricActor> {
 public:
  FabricActor(caf::actor_config& config, const Member& member, std::unique_ptr<Fabric> device,
              std::shared_ptr<Waker> waker)
      : Actor(config, "fabric"),
        leader_(member.leader),
        counters_(member.counters),
        warn_(member.warn),
        random_id_([id = member.profile.id, fresh = member.fresh_id] {
          return core::cluster::mix(id, fresh());
        }),
        flying_limit_bytes_(core::Budget(member.memory->bytes().size()).incoming_per_node_bytes()),
        device_(std::move(device)),
        waker_(std::move(waker)) {
    waker_->attach(device_.get());
  }

  void on(messages::Send& order, const Reply<>& answer) { send_parcels(std::move(order), answer); }
  void on(messages::Receive& order, const Reply<>& answer) { receive(std::move(order), answer); }

  void on(const messages::HangUp& order) {
    if (order.address.empty()) {
      give_up([](const Shipment&) { return true; });
    } else if (address_) {
      device_->disconnect(order.address);
    }
  }

  void on(messages::Beat) { beat(); }

  // The device may call back from inside any call, so its callbacks only send these two.
  void on(const messages::ParcelSent& notice) { ended(notice.shipment, notice.status); }
  void on(const messages::ParcelArrived& notice) { arrived(notice.shipment, notice.status); }

  void on(const messages::SenderEnded& notice) {
    if (!notice.status) return fail(notice.shipment, notice.status);
    if (const auto found = shipments_.find(notice.shipment); found != shipments_.end()) {
      found->second.overdue_beats = 0;
    }
  }

  void on(messages::Tick) {
    if (device_->progress()) tick_soon();
  }

 private:
  /// The parcels of one request.
  struct Shipment {
    /// Nothing once it is answered.
    std::optional<Reply<>> answer;
    std::size_t parcels = 0;
    std::size_t unended = 0;
    Status status{};
    // For one that is received.
    NodeId source = 0;
    std::uint64_t size_bytes = 0;
    core::Time deadline{};
    messages::Receive order{};
    bool is_launched = false;
    /// Since its sender was done. An eager parcel can be lost with nobody being told.
    std::optional<int> overdue_beats{};
    /// Shipments from one source are asked for, and travel, in this order.
    std::uint64_t number = 0;
  };

  struct Source {
    /// Those that have not been answered.
    std::size_t shipments = 0;
    std::deque<Fabric::Ticket> waiting;
    std::uint64_t flying_bytes = 0;
    /// Whether anything was expected since the last beat.
    bool was_awaited = false;
    /// Beats with something expected, since the last parcel. It goes on to count the pause.
    int silent_beats = 0;
    /// The lowest number of a shipment of which a parcel has ended since the last beat.
    std::uint64_t earliest_arrival = UINT64_MAX;
  };

  /// Slots are let go only when the device can no longer write them.
  void on_exit() override {
    waker_->attach(nullptr);
    device_ = nullptr;
    shipments_.clear();
    leader_ = nullptr;
  }

  bool start(const Reply<>& answer) {
    if (address_) return true;
    Result<std::string> address = device_->start();
    if (!address) {
      if (!std::exchange(has_warned_, true)) {
        warn_("blocks cannot move between hosts: " + address.message());
      }
      answer(messages::status_reply(Status(Code::unreachable, address.message())));
      return false;
    }
    address_ = std::move(*address);
    tick_soon();
    return true;
  }

  void send_parcels(messages::Send order, const Reply<>& answer) {
    if (order.parcels.empty()) return answer({});
    if (!start(answer)) return;
    const Fabric::Ticket id = random_id_();
    shipments_[id] = {answer, order.parcels.size(), order.parcels.size()};
    for (Fabric::Ticket ticket = order.ticket; Fabric::Memory & parcel : order.parcels) {
      counters_->sent_bytes.add(bytes_of(parcel));
      const std::uint32_t checksum = core::cluster::checksum_of(parcel, ticket);
      device_->send(order.address, ticket++, checksum, std::move(parcel),
                    [this, id](const Status& sent) {
                      tell(handle(), messages::ParcelSent{id, sent});
                    });
    }
  }

  void receive(messages::Receive order, const Reply<>& answer) {
    const NodeId node = order.request.context().address().to();
    if (!start(answer)) return;
    Source& source = sources_[node];
    if (source.silent_beats >= beats_per_timeout) {
      return answer.fail(Code::unreachable);
    }
    ++source.shipments;
    source.was_awaited = true;

    const Fabric::Ticket first = random_id_();
    const std::size_t count = order.parcels.size();
    std::uint64_t size_bytes = 0;
    for (const Fabric::Memory& parcel : order.parcels) size_bytes += bytes_of(parcel);
    const core::Time deadline =
        core::deadline_after(now(), messages::remaining(order.request.context()));
    shipments_[first] = {answer, count, count, {}, node, size_bytes, deadline, std::move(order)};
    source.waiting.push_back(first);
    launch_waiting(source);
  }

  void launch_waiting(Source& source) {
    for (; !source.waiting.empty(); source.waiting.pop_front()) {
      Shipment& next = shipments_.at(source.waiting.front());
      if (source.flying_bytes != 0 && source.flying_bytes + next.size_bytes > flying_limit_bytes_) {
        return;
      }
      source.flying_bytes += next.size_bytes;
      next.is_launched = true;
      next.number = ++launches_;
      ask_for(source.waiting.front(), next.order);
    }
  }

  void ask_for(Fabric::Ticket first, messages::Receive& order) {
    for (Fabric::Ticket ticket = first; const Fabric::Memory& parcel : order.parcels) {
      device_->expect(ticket, parcel, [=, this](Status status, std::uint32_t checksum) {
        // Here, while its bytes are still in this core's cache.
        if (status) status = check(parcel, ticket, checksum);
        tell(handle(), messages::ParcelArrived{first, std::move(status)});
      });
      ++ticket;
    }
    order.request.set_fabric_address(*address_);
    order.request.set_ticket(first);
    actors::ask(leader_, std::move(order.request),
                [self = handle(), waker = waker_, first](const pb::Done& shipped) {
                  const Status status = messages::status_of(shipped);
                  tell(self, messages::SenderEnded{first, status});
                  if (!status) waker->wake();
                });
  }

  Status check(const Fabric::Memory& parcel, Fabric::Ticket ticket, std::uint32_t checksum) {
    counters_->received_bytes.add(bytes_of(parcel));
    if (core::cluster::checksum_of(parcel, ticket) == checksum) return {};
    counters_->damaged_parcels.add(1);
    return core::explained(Code::checksum_mismatch);
  }

  void arrived(Fabric::Ticket first, const Status& status) {
    const Shipment& shipment = shipments_.at(first);
    Source& source = sources_[shipment.source];
    source.earliest_arrival = std::min(source.earliest_arrival, shipment.number);
    if (status || status.code() == Code::checksum_mismatch) source.silent_beats = 0;
    if (!status) fail(first, status);
    ended(first, status);
  }

  /// Answers at once. What has begun to arrive keeps its slots.
  void fail(Fabric::Ticket first, const Status& why) {
    const auto found = shipments_.find(first);
    if (found == shipments_.end() || !found->second.answer) return;
    answer(found->second, why);
    if (found->second.is_launched) {
      for (std::size_t i = 0; i < found->second.parcels; ++i) device_->abandon(first + i);
    } else {
      std::erase(sources_[found->second.source].waiting, first);
      shipments_.erase(found);
    }
  }

  void ended(Fabric::Ticket id, const Status& status) {
    Shipment& shipment = shipments_.at(id);
    if (shipment.status) shipment.status = status;
    if (--shipment.unended != 0) return;
    if (shipment.answer) answer(shipment, shipment.status);
    if (shipment.source != 0) {
      Source& source = sources_[shipment.source];
      source.flying_bytes -= shipment.size_bytes;
      launch_waiting(source);
    }
    shipments_.erase(id);
  }

  void answer(Shipment& shipment, const Status& status) {
    if (shipment.source != 0) --sources_[shipment.source].shipments;
    const bool is_plain = status.ok() || status.code() == Code::checksum_mismatch;
    (*std::exchange(shipment.answer, std::nullopt))(
        messages::status_reply(is_plain ? status : Status(Code::unreachable, status.message())));
  }

  void beat() {
    for (auto& [first, shipment] : shipments_) {
      if (!shipment.overdue_beats) continue;
      // On a slow link, it may wait behind earlier ones in the sockets' buffers.
      const bool is_moving = sources_[shipment.source].earliest_arrival <= shipment.number;
      shipment.overdue_beats = is_moving ? 0 : *shipment.overdue_beats + 1;
    }
    for (auto& [node, source] : sources_) {
      source.earliest_arrival = UINT64_MAX;
      const bool is_paused = source.silent_beats >= beats_per_timeout;
      if (std::exchange(source.was_awaited, source.shipments != 0) || is_paused) {
        ++source.silent_beats;
      } else {
        source.silent_beats = 0;
      }
      if (source.silent_beats == 2 * beats_per_timeout) source.silent_beats = 0;
    }
    give_up([this](const Shipment& each) {
      return each.deadline <= now() || each.overdue_beats > beats_per_timeout ||
             sources_[each.source].silent_beats == beats_per_timeout;
    });
    std::erase_if(sources_, [](const auto& each) {
      return each.second.shipments == 0 && each.second.flying_bytes == 0 &&
             each.second.silent_beats == 0;
    });
  }

  void give_up(absl::FunctionRef<bool(const Shipment&)> is_hopeless) {
    std::vector<Fabric::Ticket> hopeless;
    for (const auto& [first, shipment] : shipments_) {
      if (shipment.source != 0 && is_hopeless(shipment)) hopeless.push_back(first);
    }
    for (const Fabric::Ticket first : hopeless) fail(first, core::explained(Code::unreachable));
  }

  messages::LeaderPeer leader_;
  const std::shared_ptr<core::Counters> counters_;
  const std::function<void(const std::string&)> warn_;
  const std::function<std::uint64_t()> random_id_;
  const std::uint64_t flying_limit_bytes_;
  std::unique_ptr<Fabric> device_;
  const std::shared_ptr<Waker> waker_;
  /// Set once the device has started.
  std::optional<std::string> address_;
  bool has_warned_ = false;
  std::uint64_t launches_ = 0;
  std::map<Fabric::Ticket, Shipment> shipments_;
  std::map<NodeId, Source> sources_;
};

}  // namespace

FabricPort spawn_fabric(caf::actor_system& system, Placement placement, const Member& member,
                        std::unique_ptr<Fabric> device) {
  const auto waker = std::make_shared<Waker>();
  return {spawn<FabricActor>(system, placement, member, std::move(device), waker),
          [waker] { waker->wake(); }};
}

}  // namespace kvactor::actors
