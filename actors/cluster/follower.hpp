#pragma once

#include <optional>

#include "actors/cluster/member.hpp"
#include "actors/local_lookup.hpp"
#include "core/admission/waiters.hpp"
#include "core/cluster/announcer.hpp"
#include "core/cluster/owed_removals.hpp"

namespace kvactor::actors {

/// Keeps one cache in step with the leader: it attaches, follows the cluster's removals and resets,
/// and announces what this node holds. The node's own directory never depends on any of that, so it
/// goes on working without a leader.
class Follower {
 public:
  template <class Answer>
  using Then = LocalLookup::Then<Answer>;

  Follower(Actor<messages::MemberLookupActor>& actor, LocalLookup& local, MemberPointer member,
           const Key& identity, std::vector<std::uint64_t> part_bytes, std::string spec_text,
           core::cluster::History history, std::shared_ptr<messages::NeighbourReads> reads);

  void linked(messages::Linked link);
  void set_used(bool is_used);
  void follow(const pb::Sync& sync, const Reply<>& answer);
  void await(const pb::Await& request, const Reply<>& answer);
  /// The holder's half of the fence. See `pb::Admit`.
  void admit(const pb::Admit& request, const Reply<>& answer);
  /// The reader's half. See `pb::Permit`.
  [[nodiscard]] pb::Permitted permit(const pb::Permit& request) const;
  void tick();
  /// Drops whoever waits for the leader.
  void stop() { waiters_ = {}; }

  /// The leader knows this node's epoch, and hears of its changes.
  [[nodiscard]] bool is_attached() const { return announcer_.has_value(); }
  /// Whether no removal can be `ok` by now unless this node has followed it.
  [[nodiscard]] bool is_up_to_date() const;
  /// A node without a pool needs a leader that knows both it and the nodes with pools.
  [[nodiscard]] bool can_store() const {
    return member_->has_pool() || (is_attached() && have_others_announced_);
  }

  /// Call it whenever the directory has changed. See `Announcer::next` for `is_awaited`.
  void announce(bool is_awaited = true);
  /// Calls `then` once the leader has heard of every change so far, if it does in time.
  void once_announced(const pb::Context& context, std::function<void()> then);
  /// Calls `then` once `can_store`, or when that is not to be expected in time.
  void once_able_to_store(const pb::Context& context, std::function<void()> then);
  /// From when a caller's removal or reset arrives until the leader has answered it, this node
  /// reads no neighbour's index, and none of these items from another host. Those may not have
  /// heard of it, and the call may time out meanwhile. No items stand for a reset.
  using Change = core::cluster::OwedRemovals::Id;
  Change begin_change(std::span<const core::Item> items);
  void end_change(Change change);
  /// Keeps a removal that no leader has confirmed, and repeats it until one does.
  void remove_later(std::span<const core::Item> items);
  /// Resets the cache without a leader. The next attachment brings the new epoch to the cluster.
  void reset_alone(const pb::Context& context, Then<pb::NewEpoch> then);

  /// Sends a request that has three quarters of its context's time, so that its sender can still
  /// answer by itself. If the leader is lost, or was lately, it waits for the next.
  template <class Request>
  void ask_leader(Request request, Then<ReplyTo<Request>> then) {
    const core::Time limit = limit_for(request.context());
    insist(std::make_shared<Request>(std::move(request)), limit, std::move(then));
  }

  template <class Request>
  void tell_leader(Request request) {
    if (!is_attached()) return;
    *request.mutable_context() = messages::addressed({}, identity_);
    tell(member_->leader, std::move(request));
  }

 private:
  template <class Request>
  void insist(std::shared_ptr<Request> request, core::Time limit, Then<ReplyTo<Request>> then) {
    wait_for_leader(
        limit, [this] { return is_attached(); },
        [=, this, then = std::move(then)]() mutable {
          if (!is_attached() || actor_.now() >= limit) {
            auto none =
                messages::status_reply<ReplyTo<Request>>(core::explained(Code::unreachable));
            then(none);
            return;
          }
          pb::Context& context = *request->mutable_context();
          context = messages::addressed(std::move(context), identity_);
          context.set_remaining_ns((limit - actor_.now()).count());
          actor_.ask(member_->leader, *request,
                     [=, this, attachment = attachment_,
                      then = std::move(then)](ReplyTo<Request>& answer) {
                       was_refused(attachment, messages::code_in(answer))
                           ? insist(request, limit, then)
                           : then(answer);
                     });
        });
  }

  core::Time limit_for(const pb::Context& context);
  void wait(core::Time limit, std::function<bool()> is_ready, std::function<void(bool)> then);
  /// Waits only while a leader that was lost lately may be replaced.
  void wait_for_leader(core::Time limit, std::function<bool()> is_ready,
                       std::function<void()> then);
  /// Whether the code of the leader's reply says that this attachment has ended. If so, it starts
  /// on the next.
  bool was_refused(std::uint64_t attachment, Code code);
  void attach();
  void detach();
  void purge();
  void send_owed();
  /// `removed` is what the history has just gained, if that is known.
  void publish_position(std::span<const core::Item> removed = {});
  void make_durable(const Reply<>& answer);

  Actor<messages::MemberLookupActor>& actor_;
  LocalLookup& local_;
  const MemberPointer member_;
  const Key identity_;
  const std::vector<std::uint64_t> part_bytes_;
  const std::string spec_text_;
  core::cluster::History history_;
  const std::shared_ptr<messages::NeighbourReads> reads_;
  /// The position that storage was last told.
  std::uint64_t listed_position_ = 0;
  /// What the store actor was last told. See `messages::MarkersApplied`.
  std::optional<std::pair<core::store::Position, bool>> told_store_;

  /// Empty until the membership actor has reported the link's state.
  std::optional<messages::Linked::State> link_;
  /// The id under which this node has asked to be attached, or 0.
  std::uint64_t attachment_ = 0;
  bool is_used_ = false;
  bool have_others_announced_ = false;
  std::optional<core::cluster::Announcer> announcer_;
  core::Time detached_at_;
  /// Until then, a node that has lost its leader goes on sharing with other hosts.
  core::Time grace_until_ = core::Time::min();
  /// Only a link over which this cache was up to date gives such a grace period.
  bool has_attached_on_link_ = false;
  /// Set while all blocks are being dropped.
  std::optional<core::Cursor> purge_;
  core::cluster::OwedRemovals owed_;
  bool is_sending_owed_ = false;
  std::size_t flushes_ = 0;
  core::Waiters waiters_;
};

}  // namespace kvactor::actors
