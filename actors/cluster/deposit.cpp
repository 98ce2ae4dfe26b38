#include "actors/base/actor.hpp"
#include "actors/cluster/landing.hpp"
#include "core/model/tally.hpp"

namespace kvactor::actors {
namespace {

using DepositActor =
    caf::typed_actor<messages::Answers<pb::Deposit>, caf::reacts_to<messages::Tick>>;

/// Stores one window of a write from a node without a pool, on another host: it takes slots, has
/// the writer's staging shipped into them, and hands them to the write's session.
class Deposit final : public Actor<DepositActor> {
 public:
  Deposit(caf::actor_config& config, ClusterRoute route)
      : Actor(config, "deposit"), route_(std::move(route)), member_(*route_.member) {}

  void on(pb::Deposit& request, const Reply<pb::Codes>& answer) {
    request_ = std::move(request);
    answer_ = answer;
    deadline_ = core::deadline_after(now(), messages::remaining(request_.context()));
    if (is_in_time()) admit();
  }

  void on(messages::Tick) { is_in_time(); }

 private:
  void on_exit() override {
    answer_.reset();
    landing_ = nullptr;
  }

  /// The wait for room is the one that nothing else ends. No timer is set far ahead, since it would
  /// outlive this actor.
  bool is_in_time() {
    if (!member_.counters->has_leader) return goes_on(Code::unreachable);
    if (now() >= deadline_) return goes_on(Code::sdk_timeout);
    tick_at(std::min(deadline_, now() + member_.timeout / beats_per_timeout));
    return true;
  }

  [[nodiscard]] pb::Context own_context() {
    pb::Context context = request_.context();
    context.clear_address();
    context.set_remaining_ns(std::max<std::int64_t>((deadline_ - now()).count(), 1));
    return context;
  }
  pb::Context to_writer() {
    return route_.to_node(own_context(), messages::sender_of(request_).node());
  }

  bool goes_on(Code code) {
    if (code != Code::ok) finish(messages::status_reply<pb::Codes>(core::explained(code)));
    return code == Code::ok;
  }

  void finish(pb::Codes outcome) {
    (*answer_)(std::move(outcome));
    quit();
  }

  void admit() {
    pb::Admit admit;
    admit.set_epoch(request_.filled().epoch());
    ask(route_.cache->meta_lookup, std::move(admit), [this](pb::Done& admitted) {
      if (goes_on(messages::code_in(admitted))) allocate();
    });
  }

  void allocate() {
    landing_ = member_.new_pool_lease();
    ask(member_.storage,
        landing_request(*landing_, own_context(), route_.cache->id,
                        messages::items_of(request_.filled()), request_.claimant()),
        [this](messages::Leased& leased) {
          if (!goes_on(leased.code)) return;
          grant_ = std::move(leased.grant);
          receive();
        });
  }

  void receive() {
    if (!member_.fabric.actor) return (void)goes_on(Code::unreachable);
    ask(member_.fabric.actor,
        receive_into(landing_, grant_, *route_.cache, to_writer(), request_.loan(), 0),
        [this](pb::Done& received) {
          if (goes_on(messages::code_in(received))) hand_over();
        });
    member_.fabric.wake();
  }

  void hand_over() {
    pb::Filled filled = request_.filled();
    *filled.mutable_context() = own_context();
    filled.set_items(messages::pack(grant_.items));
    filled.set_lease(landing_->detach());
    ask(route_.cache->session, std::move(filled),
        [this](pb::Codes& answer) { finish(std::move(answer)); });
  }

  const ClusterRoute route_;
  const Member& member_;
  pb::Deposit request_;
  std::optional<Reply<pb::Codes>> answer_;
  core::Time deadline_;
  std::shared_ptr<PoolLease> landing_;
  core::Grant grant_;
};

}  // namespace

caf::typed_actor<messages::Answers<pb::Deposit>> spawn_deposit(caf::actor_system& system,
                                                               ClusterRoute route) {
  return spawn<Deposit>(system, Placement::scheduler, std::move(route));
}

}  // namespace kvactor::actors
