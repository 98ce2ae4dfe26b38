#include "actors/cluster/leader_caches.hpp"
#include "actors/cluster/leader_removals.hpp"
#include "actors/cluster/roster.hpp"
#include "core/cluster/registry.hpp"
#include "core/model/limits.hpp"
#include "core/model/refusal.hpp"
#include "core/model/tally.hpp"
#include "messages/steps.hpp"

namespace kvactor::actors {
namespace {

using core::cluster::History;
using core::cluster::Registry;
using messages::codes_reply;
using messages::items_of;
using messages::make;

/// Passes one node's reply on to another, which would take `not_leader` to be about this leader.
/// That is right only if the leader's `term` has ended meanwhile.
template <class Answer>
auto passing_back(const Reply<Answer>& answer, const std::uint64_t& term) {
  return [answer, &term, asked_in = term](Answer& passed) {
    const bool is_stale = messages::code_in(passed) == Code::not_leader && term == asked_in;
    is_stale ? answer.fail(Code::unreachable) : answer(std::move(passed));
  };
}

/// The meta lookup actor of a whole cluster. Every node has one, which answers `not_leader` unless
/// that node leads.
///
/// It also passes on what neighbours ask of each other, and the steps of write sessions that span
/// nodes, in order with its removals. Blocks go between hosts over direct links, and not through
/// here.
class Leader final : public Actor<messages::LeaderActor>, private Roster::Listener {
 public:
  Leader(caf::actor_config& config, MemberPointer member, messages::MembershipActor membership)
      : Actor(config, "leader"), member_(std::move(member)) {
    roster_.emplace(*this, static_cast<Listener&>(*this), member_, std::move(membership));
  }

  template <class Request>
  void on(Request& request, const ReplyFor<Request>& answer) {
    std::optional<core::Step> step = messages::step_of<Request>();
    if (step) step->actor = "leader";
    answer.trace(messages::open_span(*member_->counters, step, request.context()));
    Node* node = roster_->sender(request.context());
    node != nullptr ? serve(*node, request, answer) : answer.fail(Code::not_leader);
  }

  void on(messages::Join& request, const Reply<>& answer) {
    answer(messages::status_reply(roster_->join(request.body, request.membership)));
  }

  void on(messages::Lead& order) { roster_->elected(std::move(order)); }
  void on(messages::LinkLost notice) { roster_->lost(notice.link, notice.was_silent); }
  void on(messages::SendRoster) { roster_->send_roster(); }
  void on(messages::RetryRecords) { roster_->retry_records(); }
  void on(messages::Tick) { sweep(); }

 private:
  using Cache = LeaderCache;
  using Node = Roster::Node;
  using NodeId = Roster::NodeId;

  /// A valid request from a node that has attached its cache.
  struct Caller {
    Node& node;
    Cache& cache;
  };

  /// The multiplexer's thread takes this actor's turns, as it does a peer actor's.
  [[nodiscard]] subtype_t subtype() const override { return io_actor; }

  /// CAF may keep an actor that other nodes know of until the system is destroyed, and the system
  /// waits for the threads whose handles the member has. So the member is released here.
  void on_exit() override {
    if (roster_) roster_->lead(false);
    roster_.reset();
    member_ = nullptr;
  }

  // ---- Nodes

  void joined(Node& node) override {
    for (auto& [identity, cache] : caches_) offer(cache, node);
  }

  void gone(NodeId node) override {
    for (auto& [identity, cache] : caches_) cache.registry.detach(node);
    tick_soon();
  }

  void deposed() override {
    ++term_;
    for (auto& [identity, cache] : std::exchange(caches_, {})) {
      for (const Reply<>& answer : cache.attaching) answer.fail(Code::not_leader);
    }
  }

  void sweep() {
    if (std::exchange(needs_room_, false)) make_room();
    erase_closed(caches_);
    for (auto& [identity, cache] : caches_) {
      if (!cache.registry.holders().needs_sweep()) continue;
      cache.registry.holders().sweep();
      tick_soon();
      return;
    }
  }

  static void serve(Node& /*node*/, pb::Ping& /*request*/, const Reply<>& answer) { answer({}); }

  void serve(Node& node, pb::Leave& request, const Reply<>& answer) {
    roster_->leave(node, request.context(), answer);
  }

  void serve(Node& /*node*/, pb::Poll& request, const Reply<pb::Polled>& answer) {
    roster_->poll(request, answer);
  }
  void serve(Node& /*node*/, pb::Forget& request, const Reply<>& answer) {
    roster_->forget(request, answer);
  }

  void serve(Node& /*node*/, pb::Serve& request, const Reply<pb::ServiceReply>& answer) {
    if (!member_->service) {
      return answer.fail(Status(Code::internal_error,
                                "the cluster's leader is a native engine, which has no "
                                "manager: let `kvactor serve` lead"));
    }
    request.set_term(term_);
    ask(member_->service, std::move(request), answer);
  }

  // ---- Caches

  /// An attach waits for the archive. A node's disk must be on record before the node gets any
  /// block, and a cache that is new to this leader starts from its recorded history.
  void serve(Node& /*node*/, pb::Attach& request, const Reply<>& answer) {
    const auto kept = std::make_shared<pb::Attach>(std::move(request));
    if (caches_.contains(messages::cache_of(*kept))) {
      return roster_->recorder().after_earlier_work([=, this] { attach(*kept, nullptr, answer); });
    }
    roster_->recorder().read(
        messages::cache_of(*kept), kept->part_bytes().size(),
        [=, this](const History& recorded) { attach(*kept, &recorded, answer); });
  }

  void attach(pb::Attach& request, const History* recorded, const Reply<>& answer) {
    Node* const node = roster_->sender(request.context());
    if (node == nullptr) return answer.fail(Code::not_leader);
    const Key identity = messages::cache_of(request);
    auto found = caches_.find(identity);
    const bool is_new = found == caches_.end();
    if (is_new && recorded == nullptr) return serve(*node, request, answer);
    count_in(*node, identity);
    std::vector<std::uint64_t> parts(request.part_bytes().begin(), request.part_bytes().end());
    if (!messages::are_valid_parts(parts) || !messages::is_valid(request, parts.size()) ||
        request.spec_text().size() > core::max_spec_text_bytes ||
        (!is_new && found->second.registry.part_bytes() != parts)) {
      return answer.fail(messages::malformed());
    }
    if (is_new && request.is_used()) make_room();
    if (is_new && caches_.size() == core::max_caches) {
      return answer.fail(core::refuse(
          Code::overloaded, "the cluster has its limit of {} caches in use", core::max_caches));
    }

    if (is_new) {
      found =
          caches_.emplace(identity, Cache{identity, {parts, *recorded}, request.spec_text()}).first;
    }
    Cache& cache = found->second;
    const bool has_changed =
        cache.registry.attach(node->profile, request.attachment(),
                              messages::from_message(request.history()), member_->random_id());
    tick_soon();
    // A removal is `ok` even if it misses a node without a disk. Only the record tells of such
    // removals, so if that is unreadable, the node drops its blocks.
    const bool must_purge = node->disks.empty() && roster_->recorder().is_unread(identity);
    send_history(cache, node->profile.id, must_purge);
    if (has_changed) spread_history(cache);
    note_use(cache, *node, request.is_used());
    if (is_new) offer_to_all(cache);
    if (cache.is_dismissed) tell(node->peer, cache.dismissal());
    cache.attaching.push_back(answer);
    cache.answer_attaches();
  }

  void catch_up(const Key& identity, const History& recorded) override {
    const auto found = caches_.find(identity);
    if (found == caches_.end()) return;
    found->second.registry.merge(recorded, member_->random_id());
    spread_history(found->second);
  }

  void spread_history(const Cache& cache) {
    removals_.record(cache, true, [](const Status&) {});
    for (const auto& [id, attachment] : cache.registry.attachments()) send_history(cache, id);
  }

  void send_history(const Cache& cache, NodeId node, bool must_purge = false) {
    pb::Sync sync = cache.sync({}, *cache.registry.attachment_of(node),
                               messages::to_message(cache.registry.history()));
    sync.set_must_purge(must_purge);
    tell(roster_->nodes().at(node).peer, std::move(sync));
  }

  /// Counts a cache off those that the node had open when it joined, and has not reported yet.
  void count_in(Node& node, const Key& identity) {
    if (attachment_of(identity, node.profile.id) != nullptr) return;
    node.unattached -= std::min(node.unattached, 1U);
  }

  const Registry::Attachment* attachment_of(const Key& identity, NodeId node) {
    const auto cache = caches_.find(identity);
    return cache == caches_.end() ? nullptr : cache->second.registry.attachment_of(node);
  }

  /// The notice waits for the archive too, so that it cannot overtake the node's `Attach`.
  void serve(Node& /*node*/, pb::Usage& notice, const Reply<>& answer) {
    answer({});
    roster_->recorder().after_earlier_work([this, notice] {
      Node* const node = roster_->sender(notice.context());
      if (node == nullptr) return;
      const bool is_closed = notice.state() == pb::Usage::CLOSED;
      if (is_closed) count_in(*node, messages::cache_of(notice));
      const auto found = caches_.find(messages::cache_of(notice));
      if (found == caches_.end()) return;
      Cache& cache = found->second;
      if (is_closed) {
        cache.registry.detach(node->profile.id);
        offer(cache, *node);
      } else {
        note_use(cache, *node, notice.state() == pb::Usage::USED);
        // Usually a new cache's `Attach` makes room, but a node that is at its limit sends none.
        if (caches_.size() < core::max_offered_caches) return;
        needs_room_ = true;
      }
      tick_soon();
    });
  }

  void note_use(Cache& cache, const Node& node, bool is_used) {
    cache.registry.set_used(node.profile.id, is_used);
    cache.last_use = ++uses_;
    if (is_used && std::exchange(cache.is_dismissed, false)) offer_to_all(cache);
  }

  /// Makes room for one more cache on every node. `sweep` forgets a cache once all have closed it.
  void make_room() {
    for (const Cache* cache : dismiss_unused(caches_, uses_)) {
      for (const auto& [id, attachment] : cache->registry.attachments()) {
        tell(roster_->nodes().at(id).peer, cache->dismissal());
      }
    }
  }

  /// A node with a pool opens every cache: its disk may have blocks of it, or others may deposit
  /// some.
  void offer(Cache& cache, const Node& node) {
    if (node.profile.pool_bytes == 0 || cache.is_dismissed) return;
    ++cache.offers;
    ask(node.peer, cache.offer(messages::context_for(member_->timeout)),
        [this, &cache, term = term_](pb::OfferReply& answer) {
          if (term != term_) return;
          if (!answer.refusal().empty()) cache.refusal = answer.refusal();
          --cache.offers;
          cache.answer_attaches();
        });
  }

  void offer_to_all(Cache& cache) {
    for (const auto& [id, node] : roster_->nodes()) {
      if (cache.registry.attachment_of(id) == nullptr) offer(cache, node);
    }
  }

  template <class Request>
  void serve(Node& node, Request& request, const ReplyFor<Request>& answer) {
    const auto found = caches_.find(messages::cache_of(request));
    if (found == caches_.end() || !found->second.registry.attachments().contains(node.profile.id)) {
      answer.fail(Code::unreachable);
    } else if (!messages::is_valid(request, found->second.registry.part_bytes().size())) {
      answer.fail(messages::malformed());
    } else {
      act({node, found->second}, request, answer);
    }
  }

  // ---- The directory

  void act(const Caller& caller, pb::Announce& notice, const Reply<>& answer) {
    Registry& registry = caller.cache.registry;
    const NodeId id = caller.node.profile.id;
    const bool is_heard = registry.attachments().at(id).id == notice.attachment() &&
                          registry.announce(id, notice.sequence(), notice.epoch_id(),
                                            messages::unpack<core::Change>(notice.changes()));
    if (!is_heard) tick_soon();
    is_heard ? answer({}) : answer.fail(Code::unreachable);
  }

  void act(const Caller& caller, pb::Lookup& query, const Reply<pb::Holders>& answer) {
    // The store may have the block that no node has.
    const bool stops_at_miss = query.stop_at_miss() && store_node_for(caller) == nullptr;
    const Registry::Found found = caller.cache.registry.seek(
        caller.node.profile, items_of(query), {}, member_->random_id(), now(), stops_at_miss);
    pb::Holders holders = describe(caller, found);
    holders.set_codes(messages::pack(found.codes));
    answer(std::move(holders));
  }

  void act(const Caller& caller, pb::Seek& query, const Reply<pb::Holders>& answer) {
    const std::vector<NodeId> avoid(query.avoid().begin(), query.avoid().end());
    const Registry::Found found = caller.cache.registry.seek(caller.node.profile, items_of(query),
                                                             avoid, member_->random_id(), now());
    answer(describe(caller, found));
  }

  static const core::cluster::Profile* store_node_for(const Caller& caller) {
    return caller.cache.registry.store_node_for(caller.node.profile);
  }

  static pb::Holders describe(const Caller& caller, const Registry::Found& found) {
    pb::Holders holders = messages::to_message(found.holders);
    if (const core::cluster::Profile* node = store_node_for(caller)) {
      *holders.mutable_store_node() = messages::full_contact_of(*node);
    }
    return holders;
  }

  void act(const Caller& caller, pb::FindStored& query, const Reply<pb::Codes>& answer) {
    const core::cluster::Profile* node = store_node_for(caller);
    if (node == nullptr)
      return answer(codes_reply(std::vector(items_of(query).size(), Code::miss)));
    ask(roster_->nodes().at(node->id).peer, std::move(query), passing_back(answer, term_));
  }

  static core::cluster::Holders::Holder holder_of(const Caller& caller) {
    return caller.cache.registry.attachments().at(caller.node.profile.id).holder;
  }

  void act(const Caller& caller, pb::Reserve& request, const Reply<pb::Codes>& answer) {
    Registry& registry = caller.cache.registry;
    if (request.epoch() != registry.history().epoch.counter || request.write() == 0) {
      answer.fail(Code::voided);
      return;
    }
    const core::Time expiry = core::deadline_after(now(), Duration(request.expiry_ns()));
    answer(codes_reply(registry.holders().reserve(holder_of(caller), request.write(),
                                                  items_of(request), now(), expiry)));
  }

  static void act(const Caller& caller, pb::Unreserve& request, const Reply<>& answer) {
    caller.cache.registry.holders().release(holder_of(caller), request.write(), items_of(request));
    answer({});
  }

  // ---- Removals

  void act(const Caller& caller, pb::Remove& request, const Reply<pb::Removed>& answer) {
    removals_.remove(caller.cache, caller.node.profile, request, answer);
  }
  void act(const Caller& caller, pb::Reset& request, const Reply<pb::NewEpoch>& answer) {
    removals_.reset(caller.cache, caller.node.profile, request, answer);
  }
  void act(const Caller& caller, pb::ApplyMarkers& request, const Reply<pb::Applied>& answer) {
    removals_.apply_markers(caller.cache, request, answer);
  }

  // ---- Between nodes

  void act(const Caller& caller, pb::Flush& request, const Reply<pb::Flushed>& answer) {
    const auto dropped_parts = std::make_shared<std::uint64_t>(0);
    const auto flushed = std::make_shared<Gathering>([answer, dropped_parts](const Status& status) {
      auto sum = messages::status_reply<pb::Flushed>(status);
      sum.set_dropped_parts(*dropped_parts);
      answer(std::move(sum));
    });
    for (const auto& [id, attachment] : caller.cache.registry.attachments()) {
      if (attachment.node.pool_bytes == 0) continue;
      flushed->expect();
      ask(roster_->nodes().at(id).peer, request, [flushed, dropped_parts](const pb::Flushed& one) {
        *dropped_parts += one.dropped_parts();
        flushed->arrive(messages::status_of(one));
      });
    }
    flushed->arrive();
  }

  /// The caller has applied it already. A holder that does not answer only adds no `ok`.
  void act(const Caller& caller, pb::Retain& request, const Reply<pb::Codes>& answer) {
    const auto codes = std::make_shared<std::vector<Code>>(items_of(request).size(), Code::miss);
    const auto applied = std::make_shared<Gathering>(
        [answer, codes](const Status& /*status*/) { answer(codes_reply(*codes)); });
    *request.mutable_context() = messages::shortened(request.context());
    for (const NodeId holder : caller.cache.registry.all_holders(items_of(request), now())) {
      if (holder == caller.node.profile.id) continue;
      applied->expect();
      ask(roster_->nodes().at(holder).peer, request, [applied, codes](const pb::Codes& one) {
        core::add_successes(*codes, messages::codes_of(one));
        applied->arrive();
      });
    }
    applied->arrive();
  }

  void act(const Caller& caller, pb::FindHome& query, const Reply<pb::Holders>& answer) {
    pb::Address address;
    address.set_chain(query.chain());
    const Result<NodeId> home = route(caller, address);
    if (!home) return answer.fail(home.status());
    pb::Holders found;
    *found.add_nodes() = messages::full_contact_of(roster_->nodes().at(*home).profile);
    answer(std::move(found));
  }

  /// Nobody waits for these reports, so a node that falls behind would collect them without end.
  void act(const Caller& caller, pb::Found& report, const Reply<>& answer) {
    constexpr std::size_t max_unanswered_reports = 64;
    const Result<NodeId> to = route(caller, *report.mutable_context()->mutable_address());
    if (!to) return answer.fail(to.status());
    Node& node = *roster_->find(*to);
    if (node.unanswered_reports == max_unanswered_reports) return answer.fail(Code::overloaded);
    ++node.unanswered_reports;
    ask(node.peer, std::move(report), [this, link = node.link, id = *to, answer](pb::Done&) {
      Node* const same = roster_ ? roster_->find(id) : nullptr;
      if (same != nullptr && same->link == link) --same->unanswered_reports;
      answer({});
    });
  }

  template <class Request>
  void act(const Caller& caller, Request& request, const ReplyFor<Request>& answer) {
    const Result<NodeId> to = route(caller, *request.mutable_context()->mutable_address());
    if (!to) return answer.fail(to.status());
    ask(roster_->nodes().at(*to).peer, std::move(request), passing_back(answer, term_));
  }

  /// Finds the node that a request is for, and notes its sender in the address.
  Result<NodeId> route(const Caller& caller, pb::Address& address) {
    const Registry& registry = caller.cache.registry;
    const NodeId to =
        address.to() != 0 ? address.to() : registry.home_for(caller.node.profile, address.chain());
    if (to == 0) {
      // A node that has refused the cache may have room for it by now.
      if (caller.cache.offers == 0) offer_to_all(caller.cache);
      const std::string& why = caller.cache.refusal;
      return core::refuse(Code::no_space, "no node of the cluster has a pool for it{}{}",
                          why.empty() ? "" : ": ", why);
    }
    if (!registry.attachments().contains(to)) return core::explained(Code::unreachable);
    *address.mutable_from() = messages::contact_of(caller.node.profile);
    return to;
  }

  MemberPointer member_;
  /// Empty once the actor has ended.
  std::optional<Roster> roster_;
  LeaderCaches caches_;
  LeaderRemovals removals_{*this, roster_, caches_, [this] { return member_->random_id(); }};
  std::uint64_t term_ = 0;
  std::uint64_t uses_ = 0;
  bool needs_room_ = false;
};

}  // namespace

messages::LeaderActor spawn_leader(caf::actor_system& system, MemberPointer member,
                                   messages::MembershipActor membership) {
  return spawn<Leader>(system, Placement::scheduler, std::move(member), std::move(membership));
}

}  // namespace kvactor::actors
