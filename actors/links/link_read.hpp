#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "actors/base/actor.hpp"
#include "actors/cluster/member.hpp"
#include "actors/links/links.hpp"

namespace kvactor::actors {

/// One request for blocks to a node on another host, within the turns of the actor that owns it.
///
/// If the caller's buffers are in CPU memory, the link copies straight into them. Bytes come into
/// slots of this node only where they have to: to stay as a copy, or to be read by a GPU.
class LinkRead {
 public:
  /// Some of the items, checked.
  struct Arrival {
    std::vector<core::Item> items;
    /// Slots that have the leading items, if any do. Without buffers, they have all.
    core::Grant slots{};
    std::shared_ptr<PoolLease> lease{};
  };

  class Listener {
   public:
    virtual ~Listener() = default;

    /// Each item is reported to one of these two.
    virtual void arrived(LinkRead& read, Arrival arrival) = 0;
    virtual void failed(LinkRead& read, std::span<const core::Item> items, const Status& why) = 0;
    /// The holder has read this item from its disk.
    virtual void from_disk(const core::Item& item) = 0;
    /// Called last in each turn in which the read has done anything.
    virtual void advance() = 0;
  };

  struct Setup {
    core::cluster::Profile holder;
    std::vector<core::Item> items;
    pb::Position position;
    /// Null if the link must not write to the caller's buffers.
    std::shared_ptr<core::BufferAccess> buffers;
    /// Whether slots are wanted even so, as far as there is room without waiting.
    bool keeps_copies = false;
  };

  /// It begins at once. It must not be destroyed before it is over, unless its actor has ended.
  LinkRead(ActorBase& actor, const TransferRequest& request, Listener& listener, Setup setup);

  [[nodiscard]] core::cluster::NodeId holder() const { return setup_.holder.id; }
  [[nodiscard]] bool is_over() const { return !lease_; }
  /// For a read without buffers: the slots of an arrival are no longer needed for the load.
  void consumed();

 private:
  template <class Receiver, class Request, class Then>
  void step(const Receiver& receiver, Request request, Then then);
  void send_request();
  void hear();
  void take_window(const pb::Window& window);
  void go_on();
  void allocate();
  void fill(core::Grant slots, std::shared_ptr<PoolLease> lease);
  void end(const Status& status, bool is_link_idle);

  ActorBase& actor_;
  const TransferRequest& request_;
  const ClusterRoute& route_;
  Listener& listener_;
  const Setup setup_;
  std::optional<LinkLease> lease_;
  messages::LinkActor link_;
  /// The items before this have been in a window.
  std::size_t next_item_ = 0;
  /// The items of the current window whose bytes have yet to be received.
  std::vector<core::Item> coming_;
  std::shared_ptr<PoolLease> allocating_;
  std::size_t unconsumed_ = 0;
  bool is_paused_ = false;
};

}  // namespace kvactor::actors
