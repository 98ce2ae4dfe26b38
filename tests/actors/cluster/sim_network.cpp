#include "tests/actors/cluster/sim_network.hpp"

#include <set>

#include <caf/event_based_actor.hpp>
#include <caf/send.hpp>

#include "runtime/links/middleman.hpp"

namespace kvactor::test {

void SimCluster::SimNetwork::elect(core::cluster::Stance stance,
                                   Then<core::cluster::Leadership> then) {
  using core::cluster::Stance;
  if (node_.is_cut_off) return then(Status(Code::unreachable, "the election is out of reach"));
  const bool has_leases = state_.cluster.replaces_frozen_leader;
  core::cluster::Leadership found{.can_lead = true};
  if (stance == Stance::abstain && state_.leader == &node_) state_.leader = nullptr;
  if (stance == Stance::challenge && has_leases && state_.leader != nullptr &&
      state_.leader->is_frozen) {
    found.deposed = std::exchange(state_.leader, nullptr)->id;
  }
  if (state_.leader == nullptr) {
    if (stance == Stance::abstain || node_.loses_elections) {
      return then(Status(Code::unreachable, "nobody leads"));
    }
    state_.leader = &node_;
    ++state_.term;
  }
  found.is_mine = state_.leader == &node_;
  found.address = state_.leader->address();
  if (found.is_mine && has_leases) {
    found.term = state_.term;
    found.is_held = [&state = state_, term = state_.term] { return state.term == term; };
  }
  then(std::move(found));
}

void SimCluster::SimNetwork::connect(const std::string& address, Then<caf::strong_actor_ptr> then) {
  SimNode& other = *state_.find(address);
  const Status refused(Code::unreachable, "node " + address + " does not answer");
  const bool is_open = state_.is_open(node_, other, Traffic::control) &&
                       state_.is_open(other, node_, Traffic::control);
  if (!is_open || !other.runs() || !other.published) return then(refused);
  other.hang_up(&node_.system.node());
  const auto scribe_of = [this](SimNode& node) {
    return node.multiplexer.new_scribe(caf::io::connection_handle::from_int(++state_.last_handle));
  };
  const State::Link link = *state_.links.emplace_back(std::make_shared<State::Link>(
      State::Link{{{&node_, scribe_of(node_)}, {&other, scribe_of(other)}}}));
  constexpr std::uint16_t port = 1;
  caf::anon_send(detail::basp_broker_of(other.system), caf::publish_atom::value, link[1].scribe,
                 port, other.published, std::set<std::string>());
  other.multiplexer.flush_runnables();
  // CAF dereferences a null pointer when it spawns a function that has no arguments.
  const auto call = [then, refused](caf::event_based_actor* self, int /*unused*/) -> caf::behavior {
    self->set_error_handler([=](caf::error&) {
      then(refused);
      self->quit();
    });
    return {[=](const caf::node_id&, caf::strong_actor_ptr& actor, const std::set<std::string>&) {
      then(std::move(actor));
      self->quit();
    }};
  };
  caf::send_as(node_.system.spawn(call, 0), detail::basp_broker_of(node_.system),
               caf::connect_atom::value, link[0].scribe, port);
  node_.multiplexer.flush_runnables();
}

void SimCluster::SimNetwork::map_pool(core::cluster::NodeId node, bool /*is_writable*/,
                                      Then<core::shared_index::MappedPool> then) {
  const SimNode& owner = *state_.find(std::to_string(node >> 40U));
  if (!owner.published) return then(Status(Code::unreachable, "it has gone"));
  const auto mapping = static_cast<std::uint64_t>(++state_.last_handle);
  (*owner.mapping_changed)(mapping, true);
  const std::shared_ptr<core::PoolMemory> pool = owner.pool.lock();
  const auto unmap = [pool, mapping, changed = owner.mapping_changed](core::PoolMemory*) {
    if (*changed) (*changed)(mapping, false);
  };
  then(core::shared_index::MappedPool{
      node, {pool.get(), unmap}, mapping, [changed = owner.mapping_changed] {
        return *changed != nullptr;
      }});
}

void SimCluster::SimNetwork::stop() {
  node_.hang_up(nullptr);
  state_.streams.stop(node_.id);
  *node_.mapping_changed = nullptr;
  node_.remembered = std::exchange(node_.published, nullptr);
  if (state_.leader == &node_) state_.leader = nullptr;
}

}  // namespace kvactor::test
