#include <map>

#include "actors/cluster/uplink.hpp"
#include "core/model/tally.hpp"
#include "messages/steps.hpp"

namespace kvactor::actors {
namespace {

using messages::CachePointer;
using messages::Mapped;

/// A pool's last user may be on the thread of the links, which must not stall. So another thread
/// unpins and unmaps it.
std::shared_ptr<core::PoolMemory> unmapped_apart(const Member& member,
                                                 std::shared_ptr<core::PoolMemory> pool) {
  std::shared_ptr<core::Gpus> gpus = member.gpus.lock();
  if (gpus) pool = gpus->add_neighbour(std::move(pool));
  core::PoolMemory* const memory = pool.get();
  // In this order, so that `busy` outlasts the pool.
  struct Held {
    std::shared_ptr<void> busy;
    /// Their last owner unpins too.
    std::shared_ptr<core::Gpus> gpus;
    std::shared_ptr<core::PoolMemory> pool;
  };
  return {memory, [address = member.unmapper.address(),
                   held = Held{member.busy.lock(), std::move(gpus), std::move(pool)}](
                      core::PoolMemory*) mutable {
            messages::Call release{[last = std::move(held)] {}};
            if (const auto unmapper = caf::actor_cast<messages::WorkerActor>(address)) {
              caf::anon_send(unmapper, std::move(release));
            }
          }};
}

/// A node's door to its cluster. It keeps the link to the leader, hands what comes over it to the
/// actor that it is for, and keeps the pools of the node's neighbours mapped.
class Membership final : public Uplink {
 public:
  Membership(caf::actor_config& config, MemberPointer member, std::shared_ptr<Network> network,
             messages::LenderActor lender, CacheControl control)
      : Uplink(config, std::move(member), std::move(network)),
        lender_(std::move(lender)),
        control_(std::move(control)) {}

 private:
  struct Neighbour {
    std::shared_ptr<core::PoolMemory> pool;
    std::vector<Reply<Mapped>> waiting;
  };

  /// Other nodes' requests that may be passing a lease from one of a cache's actors to the next.
  struct Writes {
    std::size_t running = 0;
    /// Set if the cache closes after them.
    std::function<void()> close;
  };

  template <class Request>
  auto from_leader() {
    return [this](Request& request) {
      const Reply<> answer = reply();
      answer.trace(
          messages::open_span(*member_->counters, messages::step_of<Request>(), request.context()));
      if (is_current(request.context())) {
        serve(request, answer);
      } else {
        answer(messages::outcome(core::explained(Code::not_leader)));
      }
      return Reply<>::later();
    };
  }

  behavior_type make_behavior() override {
    start();
    return {
        from_leader<pb::Ping>(),
        from_leader<pb::Poll>(),
        from_leader<pb::Roster>(),
        from_leader<pb::Offer>(),
        from_leader<pb::Dismiss>(),
        from_leader<pb::Sync>(),
        from_leader<pb::Found>(),
        from_leader<pb::Protect>(),
        from_leader<pb::Served>(),
        from_leader<pb::Flush>(),
        from_leader<pb::Lend>(),
        from_leader<pb::Ship>(),
        from_leader<pb::Return>(),
        from_leader<pb::Deposit>(),
        from_leader<pb::Claim>(),
        from_leader<pb::Filled>(),
        from_leader<pb::Finish>(),
        from_leader<pb::Abort>(),
        [this](const messages::Share& shared) {
          caches_[shared.cache->identity] = shared.cache;
          caf::anon_send(shared.cache->meta_lookup, messages::Linked{state()});
        },
        [this](const messages::Unshare& request) {
          unshare(request.cache, reply());
          return Reply<>::later();
        },
        [this](messages::MapPool request) {
          map_pool(request.node, reply<Mapped>());
          return Reply<Mapped>::later();
        },
        [this](messages::AwaitLeader request) {
          await_leader(request.patience, reply());
          return Reply<>::later();
        },
        [this](messages::Depart) {
          depart(reply());
          return Reply<>::later();
        },
        [](const messages::Call& call) { call.function(); },
    };
  }

  void on_exit() override {
    const messages::WorkerActor unmapper = member_ ? member_->unmapper : messages::WorkerActor();
    Uplink::on_exit();
    caches_.clear();
    offers_.clear();
    writes_.clear();
    neighbours_.clear();
    // From here, so that the unmapper gets those pools first.
    caf::anon_send_exit(unmapper, caf::exit_reason::user_shutdown);
    control_ = {};
    lender_ = nullptr;
  }

  [[nodiscard]] std::size_t caches() const override { return caches_.size(); }

  void linked(messages::Linked::State state) override {
    for (const auto& [identity, cache] : caches_) {
      caf::anon_send(cache->meta_lookup, messages::Linked{state});
    }
    if (state == messages::Linked::State::joined) return;
    // What other nodes were about to say of these may be lost with the link.
    caf::anon_send(lender_, messages::Recall{});
    for (const auto& [identity, cache] : caches_) caf::anon_send(cache->session, pb::Orphaned());
    neighbours_.clear();
    if (!member_->fabric.actor) return;
    caf::anon_send(member_->fabric.actor, messages::HangUp{});
    member_->fabric.wake();
  }

  /// The memory of a neighbour that has died is freed only when nobody maps it.
  void gone(NodeId node) override {
    neighbours_.erase(node);
    caf::anon_send(lender_, messages::Recall{node});
    pb::Orphaned notice;
    notice.set_root(node);
    for (const auto& [identity, cache] : caches_) caf::anon_send(cache->session, notice);
  }

  void map_pool(NodeId node, const Reply<Mapped>& answer) {
    if (node == member_->profile.id) return answer({member_->memory});
    if (state() != messages::Linked::State::joined) return answer({});
    Neighbour& neighbour = neighbours_[node];
    if (neighbour.pool) return answer({neighbour.pool});
    neighbour.waiting.push_back(answer);
    if (neighbour.waiting.size() != 1) return;
    using Pool = Result<std::shared_ptr<core::PoolMemory>>;
    network_->map_pool(node, in_turn<Pool>([this, node](const Pool& pool) {
                         auto mapped = neighbours_.extract(node);
                         if (!mapped) return;
                         Mapped found;
                         if (pool) {
                           found.pool = neighbours_[node].pool = unmapped_apart(*member_, *pool);
                           unmap_unless_listed(node);
                         }
                         for (const auto& each : mapped.mapped().waiting) each(found);
                       }));
  }

  /// A node that no roster lists is either about to be listed, or has already gone. In the second
  /// case no later roster tells of it.
  void unmap_unless_listed(NodeId node) {
    if (is_present(node)) return;
    after(member_->timeout, [this, node] {
      if (!is_present(node)) neighbours_.erase(node);
    });
  }

  static void serve(pb::Ping& /*request*/, const Reply<>& answer) { answer({}); }

  void serve(pb::Poll& /*request*/, const Reply<>& answer) {
    pb::Outcome polled;
    polled.set_body(member_->metrics());
    answer(std::move(polled));
  }

  void serve(pb::Roster& roster, const Reply<>& answer) {
    answer({});
    hear(roster);
  }

  void serve(pb::Offer& offer, const Reply<>& answer) {
    const Key identity = messages::cache_of(offer);
    std::vector<std::uint64_t> parts(offer.part_bytes().begin(), offer.part_bytes().end());
    if (!messages::are_valid_parts(parts)) return answer(messages::malformed());
    offers_.emplace(identity, answer);
    open(identity, parts);
  }

  void open(const Key& identity, const std::vector<std::uint64_t>& parts) {
    const auto opened = in_turn<std::optional<pb::Outcome>>([=, this](const auto& verdict) {
      verdict ? answer_offers(identity, *verdict) : open(identity, parts);
    });
    caf::anon_send(member_->worker, messages::Call{[call = control_.open, identity, parts, opened] {
                     call(identity, parts, opened);
                   }});
  }

  void serve(pb::Dismiss& order, const Reply<>& answer) {
    caf::anon_send(member_->worker,
                   messages::Call{[call = control_.close, identity = messages::cache_of(order)] {
                     call(identity);
                   }});
    answer({});
  }

  /// A lease that is on its way to a session that has ended would never be released.
  void unshare(const CachePointer& cache, const Reply<>& answer) {
    caches_.erase(cache->identity);
    const auto writes = writes_.find(cache->id);
    if (writes == writes_.end()) return close(cache, answer);
    writes->second.close = [=, this] { close(cache, answer); };
  }

  template <class Handle, class Request>
  void ask_to_write(core::CacheId cache, const Handle& actor, Request request,
                    const Reply<>& answer) {
    ++writes_[cache].running;
    ask(actor, std::move(request), [this, cache, answer](pb::Outcome& outcome) {
      answer(std::move(outcome));
      if (--writes_.at(cache).running != 0) return;
      const auto ended = writes_.extract(cache);
      if (ended.mapped().close) ended.mapped().close();
    });
  }

  /// Each actor has ended before the one that it sends to is told, so nothing comes after that.
  void close(const CachePointer& cache, const Reply<>& answer) {
    caf::anon_send(cache->session, pb::Orphaned());
    end_actor(cache->session, pb::Finish(), [=, this] {
      end_actor(cache->meta_lookup, pb::Check(), [=, this] {
        auto notice = messages::make<pb::Usage>(messages::addressed({}, cache->identity));
        notice.set_state(pb::Usage::CLOSED);
        caf::anon_send(member_->leader, std::move(notice));
        ask(member_->storage, messages::RemoveCache{cache->id}, answer);
      });
    });
  }

  /// The request comes behind the order to end, so it fails once the actor has.
  template <class Handle, class Request>
  void end_actor(const Handle& actor, Request request, std::function<void()> then) {
    caf::anon_send_exit(actor, caf::exit_reason::user_shutdown);
    ask(actor, std::move(request), [then = std::move(then)](pb::Outcome&) { then(); });
  }

  void answer_offers(const Key& identity, const pb::Outcome& verdict) {
    const auto cache = caches_.find(identity);
    while (const auto offer = offers_.extract(identity)) {
      if (cache == caches_.end()) {
        offer.mapped()(verdict);
      } else {
        ask(cache->second->meta_lookup,
            messages::make<pb::Await>(messages::context_for(member_->timeout)), offer.mapped());
      }
    }
  }

  template <class Request>
  void serve(Request& request, const Reply<>& answer) {
    const auto found = caches_.find(messages::cache_of(request));
    if (found == caches_.end() || !messages::is_valid(request, found->second->part_bytes.size())) {
      answer(messages::malformed());
    } else {
      hand_over(found->second, request, answer);
    }
  }

  template <class Request>
  void hand_over(const CachePointer& cache, Request& request, const Reply<>& answer) {
    using messages::OneOf;
    if constexpr (OneOf<Request, pb::Sync>) {
      if (request.history().epoch() > *cache->epoch) {
        pb::Outdated outdated;
        outdated.set_epoch(request.history().epoch());
        caf::anon_send(cache->session, std::move(outdated));
      }
      ask(cache->meta_lookup, std::move(request), answer);
    } else if constexpr (OneOf<Request, pb::Found, pb::Protect, pb::Served, pb::Flush>) {
      // Storage would take another node's operation for one of this node's.
      request.mutable_context()->clear_operation_id();
      request.set_cache(cache->id);
      ask(member_->storage, std::move(request), answer);
    } else if constexpr (OneOf<Request, pb::Lend>) {
      ask(lender_, messages::Borrow{cache, std::move(request)}, answer);
    } else if constexpr (OneOf<Request, pb::Ship, pb::Return>) {
      ask(lender_, std::move(request), answer);
    } else if constexpr (OneOf<Request, pb::Deposit>) {
      ask_to_write(cache->id, spawn_deposit(system(), {member_, cache, handle(), lender_}),
                   std::move(request), answer);
    } else if constexpr (OneOf<Request, pb::Abort>) {
      caf::anon_send(cache->session, std::move(request));
      answer({});
    } else {
      ask_to_write(cache->id, cache->session, std::move(request), answer);
    }
  }

  messages::LenderActor lender_;
  CacheControl control_;
  std::map<Key, CachePointer> caches_;
  std::multimap<Key, Reply<>> offers_;
  std::map<core::CacheId, Writes> writes_;
  std::map<NodeId, Neighbour> neighbours_;
};

}  // namespace

messages::MembershipActor spawn_membership(caf::actor_system& system, MemberPointer member,
                                           std::shared_ptr<Network> network,
                                           messages::LenderActor lender, CacheControl control) {
  return system.spawn<Membership>(std::move(member), std::move(network), std::move(lender),
                                  std::move(control));
}

}  // namespace kvactor::actors
