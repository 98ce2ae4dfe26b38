#include <map>

#include "actors/cluster/neighbour_pools.hpp"
#include "actors/store/flush.hpp"
#include "actors/transfer/use_reports.hpp"
#include "core/model/tally.hpp"
#include "messages/steps.hpp"

namespace kvactor::actors {
namespace {

using core::cluster::NodeId;
using messages::CachePointer;
using messages::Mapped;

/// Connects a node to its cluster. It keeps the link to the leader, hands what comes over it to the
/// actor that it is for.
class Membership final : public Actor<messages::MembershipActor>, private Uplink::Listener {
 public:
  Membership(caf::actor_config& config, MemberPointer member, std::shared_ptr<Network> network,
             messages::LenderActor lender, messages::GrantorActor grantor,
             messages::DonorActor donor, messages::AdopterActor adopter)
      : Actor(config, "membership"),
        member_(std::move(member)),
        uplink_(*this, *this, member_, std::move(network)),
        neighbours_(*this, member_, uplink_),
        lender_(std::move(lender)),
        grantor_(std::move(grantor)),
        donor_(std::move(donor)),
        adopter_(std::move(adopter)) {}

  /// A request from the leader.
  template <std::derived_from<google::protobuf::MessageLite> Request>
  void on(Request& request, const ReplyFor<Request>& answer) {
    answer.trace(
        messages::open_span(*member_->counters, messages::step_of<Request>(), request.context()));
    uplink_.is_current(request.context()) ? serve(request, answer) : answer.fail(Code::not_leader);
  }

  template <class Request>
  void on(messages::FromLink<Request>& received, const ReplyFor<Request>& answer) {
    serve(received.request, answer);
  }

  messages::FoundCache on(const messages::FindCache& request) {
    const auto found = caches_.find(request.identity);
    return {found == caches_.end() ? nullptr : found->second};
  }

  void on(const messages::Share& shared) {
    caches_[shared.cache->identity] = shared.cache;
    tell(shared.cache->meta_lookup, messages::Linked{uplink_.state()});
  }

  void on(messages::Unshare& request, const Reply<>& answer) { unshare(request.cache, answer); }
  void on(messages::MapPool request, const Reply<Mapped>& answer) {
    neighbours_.map(request.node, answer);
  }
  void on(messages::AwaitPools, const Reply<>& answer) { neighbours_.await_all(answer); }
  void on(messages::Remap order) { neighbours_.remap(order.node, order.mapping); }
  void on(messages::AwaitLeader request, const Reply<>& answer) {
    uplink_.await_leader(request.timeout, answer);
  }
  void on(messages::Depart, const Reply<>& answer) { uplink_.depart(answer); }
  void on(messages::Beat) {
    uplink_.beat();
    neighbours_.beat();
  }
  void on(messages::RetryElection) { uplink_.elect(); }
  void on(messages::Elected& notice) { uplink_.elected(std::move(notice.leadership)); }
  void on(messages::Connected& notice) { uplink_.connected(notice.address, notice.leader); }
  void on(messages::LinkLost notice) { uplink_.lost(notice.link, notice.was_silent); }
  void on(const messages::CloseLinks& order) { uplink_.close_links(order.node); }
  void on(messages::Tick) { uplink_.wake_waiters(); }
  void on(messages::PoolMapped& notice) { neighbours_.mapped(notice.node, std::move(notice.pool)); }

  void on(messages::UnmapIfAbsent order) {
    if (!uplink_.is_present(order.node)) neighbours_.drop(order.node);
  }

  void on(messages::CacheOpened& notice) {
    if (notice.verdict) return answer_offers(notice.identity, *notice.verdict);
    tell(member_->worker, messages::OpenCache{notice.identity, std::move(notice.part_bytes),
                                              std::move(notice.spec_text), handle()});
  }

 private:
  /// Counts other nodes' writes to a cache, each of which may be passing a lease between its
  /// actors.
  struct Writes {
    std::size_t running = 0;
    /// Set if the cache is to close once those writes have ended.
    std::function<void()> close;
  };

  void on_start() override {
    uplink_.network().watch_mappings(
        [lender = lender_, grantor = grantor_](std::uint64_t mapping, bool is_open) {
          tell(lender, messages::MappingChanged{mapping, is_open});
          tell(grantor, messages::MappingChanged{mapping, is_open});
        });
    if (member_->links) tell(member_->links, messages::ServeLinks{handle(), lender_});
    uplink_.start();
  }

  void on_exit() override {
    const messages::WorkerActor unmapper = member_ ? member_->unmapper : messages::WorkerActor();
    uplink_.stop();
    // See `Leader::on_exit`.
    member_ = nullptr;
    caches_.clear();
    offers_.clear();
    writes_.clear();
    neighbours_.stop();
    // The unmapper is told from here, so that it gets the neighbours' pools before it exits.
    tell_to_exit(unmapper);

    lender_ = nullptr;
    grantor_ = nullptr;
    donor_ = nullptr;
    adopter_ = nullptr;
  }

  [[nodiscard]] std::size_t caches() const override { return caches_.size(); }

  void linked(messages::Linked::State state) override {
    for (const auto& [identity, cache] : caches_) {
      tell(cache->meta_lookup, messages::Linked{state, member_->neighbours->grace_until()});
    }
    if (state == messages::Linked::State::joined) return;
    // The messages that would end these loans and branches may have been lost with the link.
    tell(lender_, messages::Recall{});
    tell(grantor_, messages::Recall{});
    tell(adopter_, messages::Recall{});
    for (const auto& [identity, cache] : caches_) tell(cache->session, pb::Orphaned());
    neighbours_.drop_all();
  }

  void gone(NodeId node) override {
    neighbours_.drop(node);
    member_->pools->erase(node);
    if (member_->links) tell(member_->links, messages::CloseLinksTo{node});
    tell(lender_, messages::Recall{node});
    tell(grantor_, messages::Recall{node});
    tell(adopter_, messages::Recall{node});
    pb::Orphaned notice;
    notice.set_root(node);
    for (const auto& [identity, cache] : caches_) tell(cache->session, notice);
  }

  static void serve(pb::Ping& /*request*/, const Reply<>& answer) { answer({}); }

  void serve(pb::Poll& /*request*/, const Reply<pb::Polled>& answer) {
    pb::Polled polled;
    polled.set_metrics(member_->metrics());
    answer(std::move(polled));
  }

  void serve(pb::Roster& roster, const Reply<>& answer) {
    answer({});
    std::vector<core::cluster::Profile> pools;
    for (const auto& pool : roster.pools())
      pools.push_back(messages::profile_of(pool.node(), pool.is_keeper()));
    member_->pools->update(pools, now(), now() + member_->timeout);
    uplink_.apply_roster(roster);
    neighbours_.apply_roster(roster);
    tell(donor_, messages::Crowded{});
  }

  /// Slots come back even if their cache is closing, which waits for them.
  void serve(pb::ReturnSlots& request, const Reply<>& answer) {
    ask(grantor_, std::move(request), answer);
  }

  void serve(pb::Offer& offer, const Reply<pb::OfferReply>& answer) {
    const Key identity = messages::cache_of(offer);
    std::vector<std::uint64_t> parts(offer.part_bytes().begin(), offer.part_bytes().end());
    if (!messages::are_valid_parts(parts) || offer.spec_text().size() > core::max_spec_text_bytes) {
      return answer.fail(messages::malformed());
    }
    offers_.emplace(identity, answer);
    tell(member_->worker,
         messages::OpenCache{identity, std::move(parts), offer.spec_text(), handle()});
  }

  void serve(pb::Dismiss& order, const Reply<>& answer) {
    tell(member_->worker, messages::CloseCache{messages::cache_of(order)});
    answer({});
  }

  /// The cache closes only after running writes. A lease that reached a session that has ended
  /// would never be released.
  void unshare(const CachePointer& cache, const Reply<>& answer) {
    caches_.erase(cache->identity);
    const auto writes = writes_.find(cache->id);
    if (writes == writes_.end()) return close(cache, answer);
    writes->second.close = [=, this] { close(cache, answer); };
  }

  template <class Handle, class Request, class Then>
  void ask_to_write(core::CacheId cache, const Handle& actor, Request request, const Then& answer) {
    ++writes_[cache].running;
    ask(actor, std::move(request), [this, cache, answer](ReplyTo<Request>& outcome) {
      answer(std::move(outcome));
      if (--writes_.at(cache).running != 0) return;
      const auto ended = writes_.extract(cache);
      if (ended.mapped().close) ended.mapped().close();
    });
  }

  /// Ends the session actor, then the meta lookup actor, and then tells storage. In this order,
  /// none of them gets a message about the cache once it has closed.
  void close(const CachePointer& cache, const Reply<>& answer) {
    tell(member_->store.actor, messages::CloseInStore{cache->id});
    tell(cache->session, pb::Orphaned());
    end_actor(cache->session, pb::Finish(), [=, this] {
      end_actor(cache->meta_lookup, pb::Check(), [=, this] {
        auto notice = messages::make<pb::Usage>(messages::addressed({}, cache->identity));
        notice.set_state(pb::Usage::CLOSED);
        tell(member_->leader, std::move(notice));
        ask(member_->storage, messages::RemoveCache{cache->id}, answer);
      });
    });
  }

  /// Calls `then` once the actor has ended. The request is queued behind the order to exit, so its
  /// failure shows that.
  template <class Handle, class Request>
  void end_actor(const Handle& actor, Request request, std::function<void()> then) {
    tell_to_exit(actor);
    ask(actor, std::move(request), [then = std::move(then)](pb::Codes&) { then(); });
  }

  void answer_offers(const Key& identity, const pb::OfferReply& verdict) {
    const auto cache = caches_.find(identity);
    while (const auto offer = offers_.extract(identity)) {
      if (cache == caches_.end()) {
        offer.mapped()(verdict);
      } else {
        ask(cache->second->meta_lookup,
            messages::make<pb::Await>(messages::context_for(member_->timeout)),
            [answer = offer.mapped()](const pb::Done& awaited) {
              answer(messages::status_reply<pb::OfferReply>(messages::status_of(awaited)));
            });
      }
    }
  }

  template <class Request>
  void serve(Request& request, const ReplyFor<Request>& answer) {
    const auto found = caches_.find(messages::cache_of(request));
    if (found == caches_.end() || !messages::is_valid(request, found->second->part_bytes.size())) {
      answer.fail(messages::malformed());
    } else {
      hand_over(found->second, request, answer);
    }
  }

  template <class Request>
  void hand_over(const CachePointer& cache, Request& request, const ReplyFor<Request>& answer) {
    using messages::OneOf;
    if constexpr (OneOf<Request, pb::Sync>) {
      if (request.history().epoch() > *cache->epoch) {
        pb::Outdated outdated;
        outdated.set_epoch(request.history().epoch());
        tell(cache->session, std::move(outdated));
      }
      ask(cache->meta_lookup, std::move(request), answer);
    } else if constexpr (OneOf<Request, pb::FindStored, pb::WriteMarker>) {
      request.set_cache(cache->id);
      if (!member_->store) return answer.fail(messages::malformed());
      ask(member_->store.actor, std::move(request), answer);
    } else if constexpr (OneOf<Request, pb::Flush>) {
      request.mutable_context()->clear_operation_id();
      request.set_cache(cache->id);
      flush_tiers(
          member_->storage, member_->store.actor, request,
          [this](const auto& tier, const pb::Flush& flush, auto then) { ask(tier, flush, then); },
          answer);
    } else if constexpr (OneOf<Request, pb::Found, pb::Protect, pb::Served, pb::Retain>) {
      // Storage would take another node's operation for one of this node's.
      request.mutable_context()->clear_operation_id();
      request.set_cache(cache->id);
      if constexpr (OneOf<Request, pb::Served>) {
        // This node is the home of a writer without a pool, and speaks for it in its circle.
        report_to_others(*member_, now(), *cache,
                         {core::Use::Kind::request, cache->id, messages::items_of(request),
                          request.known_blocks(), 0, messages::reuse_in(request)});
      }
      ask(member_->storage, std::move(request), answer);
    } else if constexpr (OneOf<Request, pb::Lend>) {
      ask(lender_, messages::Borrow{cache, std::move(request)}, answer);
    } else if constexpr (OneOf<Request, pb::Return>) {
      ask(lender_, std::move(request), answer);
    } else if constexpr (OneOf<Request, pb::AskSlots>) {
      ask_to_write(cache->id, grantor_, messages::GrantSlots{cache, std::move(request)}, answer);
    } else if constexpr (OneOf<Request, pb::SlotsFilled>) {
      ask_to_write(cache->id, grantor_, std::move(request), answer);
    } else if constexpr (OneOf<Request, pb::Adopt>) {
      if (adopter_) ask_to_write(cache->id, adopter_, std::move(request), [](const pb::Done&) {});
      answer({});
    } else if constexpr (OneOf<Request, pb::Adopted>) {
      tell(donor_, std::move(request));
      answer({});
    } else if constexpr (OneOf<Request, pb::Abort>) {
      tell(cache->session, std::move(request));
      answer({});
    } else {
      ask_to_write(cache->id, cache->session, std::move(request), answer);
    }
  }

  MemberPointer member_;
  Uplink uplink_;
  NeighbourPools neighbours_;
  messages::LenderActor lender_;
  messages::GrantorActor grantor_;
  /// Both are null on a node without a pool.
  messages::DonorActor donor_;
  messages::AdopterActor adopter_;
  std::map<Key, CachePointer> caches_;
  std::multimap<Key, Reply<pb::OfferReply>> offers_;
  std::map<core::CacheId, Writes> writes_;
};

}  // namespace

messages::MembershipActor spawn_membership(caf::actor_system& system, MemberPointer member,
                                           std::shared_ptr<Network> network,
                                           messages::LenderActor lender,
                                           messages::GrantorActor grantor,
                                           messages::DonorActor donor,
                                           messages::AdopterActor adopter) {
  return spawn<Membership>(system, Placement::scheduler, std::move(member), std::move(network),
                           std::move(lender), std::move(grantor), std::move(donor),
                           std::move(adopter));
}

}  // namespace kvactor::actors
