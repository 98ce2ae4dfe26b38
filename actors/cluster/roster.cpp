#include "actors/cluster/roster.hpp"

#include <algorithm>
#include <utility>

#include "core/model/keys.hpp"
#include "core/model/limits.hpp"
#include "core/model/refusal.hpp"
#include "core/model/tally.hpp"
#include "core/shared_index/layout.hpp"

namespace kvactor::actors {
namespace {

using core::cluster::Absences;
using core::cluster::ServingPools;

/// Rosters are at least this far apart, so that one covers nodes that come or go together.
constexpr Duration roster_pause = std::chrono::milliseconds(50);

}  // namespace

void Gathering::arrive(const Status& status) {
  if (first_failure_) {
    // Whoever gets `not_leader` from here would take it to be about this leader.
    first_failure_ =
        status.code() == Code::not_leader ? core::explained(Code::unreachable) : status;
  }
  if (--missing_ == 0) std::exchange(then_, nullptr)(first_failure_);
}

Roster::Roster(Actor<messages::LeaderActor>& leader, Listener& listener, MemberPointer member,
               messages::MembershipActor membership)
    : leader_(leader),
      listener_(listener),
      member_(std::move(member)),
      membership_(std::move(membership)) {}

void Roster::elected(messages::Lead result) {
  is_held_ = std::move(result.is_held);
  lead(result.leads);
}

void Roster::lead(bool leads) {
  if (leads == leads_since_.has_value()) return;
  if (leads) {
    leads_since_ = leader_.now();
    const auto changed = [this] {
      // A disk may have come back while it was being forgotten.
      recorder_->learn({}, present_disks());
      send_roster_soon();
    };
    if (!recorder_) {
      recorder_.emplace(leader_, member_,
                        Recorder::Hooks{changed, [this] { retry_records_later(); },
                                        std::bind_front(&Listener::catch_up, &listener_),
                                        [this] { return is_held_; }});
    }
    recorder_->update(present_disks());
    recorder_->begin_term();
    recorder_->retry(present_disks());
    return;
  }
  leads_since_.reset();
  is_leaving_ = false;
  recorder_->end_term();
  pb::Roster last = roster();
  last.set_is_last(true);
  while (!nodes_.empty()) {
    tell(nodes_.begin()->second.peer, last);
    drop(nodes_.begin()->first);
  }
  absences_ = {};
  departed_.clear();
  listener_.deposed();
}

Status Roster::check(const pb::Join& request) const {
  if (request.protocol() != messages::protocol_version) {
    return core::refuse(Code::incompatible, "it speaks protocol version {}, and this node {}",
                        messages::protocol_version, request.protocol());
  }
  if (!request.cluster().empty() && request.cluster() != member_->cluster) {
    return core::refuse(Code::incompatible, R"(its cluster.name is "{}", and this node's "{}")",
                        member_->cluster, request.cluster());
  }
  if (!leads_since_ || is_leaving_) return {Code::not_leader, "it does not lead now"};
  for (const auto& [id, node] : nodes_) {
    const std::string& url = node.profile.store_url;
    if (url.empty() || request.store_url().empty() || url == request.store_url()) continue;
    return core::refuse(Code::incompatible,
                        R"(its cluster's store.url is "{}", and this node's "{}")", url,
                        request.store_url());
  }
  return {};
}

Status Roster::join(const pb::Join& request, const caf::strong_actor_ptr& membership) {
  if (Status status = check(request); !status) return status;
  const NodeId id = request.node().node();
  const std::uint64_t link = request.context().address().link();
  // A node may answer for a store besides its disks.
  const bool has_too_many = std::cmp_greater(request.own_disks_size(), core::max_disks + 1);
  if (!membership || id == 0 || by_link_.contains(link) || has_too_many)
    return messages::malformed();

  drop(id);
  Node& node =
      nodes_[id] = {{id, request.node().host(), request.pool_bytes(), request.is_keeper(),
                     request.node().address(), request.store_url()},
                    link,
                    spawn_node_peer(leader_.system(), member_->timeout, request.node().host()),
                    membership->node(),
                    request.caches(),
                    request.is_admin_client()};
  for (const pb::Join::Disk& disk : request.own_disks()) {
    if (disk.id() != 0) node.disks.push_back({disk.id(), disk.place()});
  }
  node.asks_for_lead = request.asks_for_lead();
  by_link_[link] = id;
  publish_pools();
  tell(node.peer, messages::Connect<messages::RemoteNode>{
                      caf::actor_cast<messages::RemoteNode>(membership), link, leader_.handle()});

  // Only a new leader takes absences from its nodes. After that, it knows more than they do.
  if (leader_.now() < *leads_since_ + 2 * member_->timeout) {
    for (const auto& absent : messages::unpack<Absences::Entry>(request.absent())) {
      if (nodes_.contains(absent.node)) continue;
      absences_.add(absent.node,
                    core::deadline_after(leader_.now(), Duration(absent.remaining_ns)));
    }
  }
  absences_.erase(id);
  std::erase(departed_, id);
  recorder_->learn(messages::disks_in(request.disks()), present_disks());
  // A removal waits for a disk in any case.
  const bool is_listed = node.profile.pool_bytes != 0 && node.disks.empty();
  recorder_->change_pools(
      [&](ServingPools& pools) { is_listed ? pools.joined(id) : pools.left(id); });
  send_roster_soon();
  listener_.joined(node);
  return {};
}

void Roster::leave(const Node& node, const pb::Context& context, const Reply<>& answer) {
  const NodeId leaver = node.profile.id;
  drop(leaver);
  const auto told = std::make_shared<Gathering>([this, answer, leaver](const Status&) {
    if (is_own(leaver)) lead(false);
    answer({});
  });
  if (is_own(leaver)) {
    is_leaving_ = true;
    pb::Roster last = roster();
    *last.mutable_context() = messages::shortened(context);
    last.set_is_last(true);
    for (const auto& [id, other] : nodes_) gather(told, other, last);
  }
  recorder_->change_pools([leaver](ServingPools& pools) { pools.left(leaver); });
  // So the next leader does not wait for this node.
  recorder_->after_earlier_work([told] { told->arrive(); });
}

/// A node that does not answer in time is left out.
void Roster::poll(pb::Poll& request, const Reply<pb::Polled>& answer) {
  *request.mutable_context() = messages::shortened(request.context());
  const auto all = std::make_shared<pb::Polled>();
  const auto polled =
      std::make_shared<Gathering>([all, answer](const Status&) { answer(std::move(*all)); });
  for (const auto& [id, node] : nodes_) {
    if (node.is_admin_client) continue;
    polled->expect();
    leader_.ask(node.peer, request, [all, polled](pb::Polled& one) {
      all->mutable_metrics()->append(one.metrics());
      polled->arrive();
    });
  }
  polled->arrive();
}

void Roster::forget(const pb::Forget& request, const Reply<>& answer) {
  recorder_->forget(request.place(), present_disks(),
                    [answer](const Status& status) { answer(messages::status_reply(status)); });
}

void Roster::lost(std::uint64_t link, bool was_silent) {
  const auto found = by_link_.find(link);
  if (found == by_link_.end()) return;
  const NodeId id = found->second;
  // After a link was closed, the node may have opened another already, which must stay open.
  if (was_silent || is_own(id)) tell(membership_, messages::CloseLinks{nodes_.at(id).address});
  if (!nodes_.at(id).is_admin_client) {
    absences_.add(id, leader_.now() + Absences::span_for(was_silent, member_->timeout));
  }
  recorder_->change_pools(
      [&](ServingPools& pools) { pools.lost(id, leader_.now() + member_->timeout); });
  drop(id);
}

void Roster::drop(NodeId id) {
  const auto dropped = nodes_.extract(id);
  if (!dropped) return;
  by_link_.erase(dropped.mapped().link);
  publish_pools();
  tell_to_exit(dropped.mapped().peer);
  departed_.push_back(id);
  if (id == successor_) successor_ = 0;
  listener_.gone(id);
  send_roster_soon();
}

/// By this, the leader's neighbours know whether they have mapped every pool of the cluster.
void Roster::publish_pools() const {
  const core::IndexMemory* index = member_->memory->index();
  if (index == nullptr || index->bytes().size() < sizeof(core::shared_index::Header)) return;
  std::uint64_t digest = 0;
  for (const auto& [id, node] : nodes_) {
    if (node.profile.pool_bytes != 0) digest += core::shared_index::pool_digest(id);
    // No neighbour has mapped the store, so none takes a miss to be final.
    if (!node.profile.store_url.empty()) digest += core::shared_index::pool_digest(~id);
  }
  core::shared_index::write_word(core::shared_index::header_of(index->bytes().data()).cluster_pools,
                                 digest, std::memory_order_release);
}

Roster::Node* Roster::sender(const pb::Context& context) {
  const auto found = by_link_.find(context.address().link());
  return found == by_link_.end() ? nullptr : find(found->second);
}

Roster::Node* Roster::find(NodeId id) {
  const auto found = nodes_.find(id);
  return found == nodes_.end() ? nullptr : &found->second;
}

Recorder::Disks Roster::present_disks() const {
  Recorder::Disks disks;
  for (const auto& [id, node] : nodes_) {
    disks.insert(disks.end(), node.disks.begin(), node.disks.end());
    // A store may hold any block while its nodes are away, as a disk does.
    const std::string& url = node.profile.store_url;
    if (!url.empty()) disks.push_back({core::digest(url).low | 1U, url});
  }
  return disks;
}

std::string Roster::shortfall() {
  if (std::string why = recorder_->shortfall(present_disks()); !why.empty()) return why;
  const auto is_attaching = [](const auto& each) { return each.second.unattached != 0; };
  std::size_t unheard = absences_.at(leader_.now()).size() +
                        static_cast<std::size_t>(std::ranges::count_if(nodes_, is_attaching));
  // This node may lead before it has joined.
  if (member_->has_pool() && !nodes_.contains(member_->profile.id)) ++unheard;
  unheard = std::max(unheard, recorder_->pools_in_grace());
  if (unheard != 0) return fmt::format("{} of the cluster's nodes could not be reached", unheard);
  return doubt_of_lead();
}

/// A leader that was frozen hears only at its next election that it has been replaced.
std::string Roster::doubt_of_lead() const {
  return is_held_ && !is_held_() ? "the leader cannot be sure that it still leads" : "";
}

/// A leader that starts after every node has stopped knows only what the records have.
void Roster::retry_records_later() {
  if (std::exchange(is_retry_due_, true)) return;
  tell_at(leader_.now() + member_->timeout, leader_.handle(), messages::RetryRecords{});
}

void Roster::retry_records() {
  is_retry_due_ = false;
  if (leads_since_) recorder_->retry(present_disks());
}

void Roster::send_roster_soon() {
  if (!leads_since_ || std::exchange(is_roster_due_, true)) return;
  if (leader_.now() >= next_roster_) {
    tell(leader_.handle(), messages::SendRoster{});
  } else {
    tell_at(next_roster_, leader_.handle(), messages::SendRoster{});
  }
}

void Roster::send_roster() {
  is_roster_due_ = false;
  next_roster_ = leader_.now() + roster_pause;
  const bool is_handing_over = choose_successor();
  pb::Roster all = roster();
  departed_.clear();
  if (is_handing_over) return hand_over(std::move(all));
  for (const auto& [id, node] : nodes_) tell(node.peer, all);
}

/// The leader's own node must have joined, since it learns from the roster that it has to resign.
bool Roster::choose_successor() {
  if (successor_ != 0 || member_->seeks_lead || !nodes_.contains(member_->profile.id)) return false;
  const auto asker =
      std::ranges::find_if(nodes_, [](const auto& each) { return each.second.asks_for_lead; });
  if (asker != nodes_.end()) successor_ = asker->first;
  return successor_ != 0;
}

/// The nodes must know of the successor before a refused request makes any of them start an
/// election. So the leader goes on working until all have answered, but for one beat at most.
void Roster::hand_over(pb::Roster notice) {
  *notice.mutable_context() = messages::context_for(member_->timeout / beats_per_timeout);
  const auto told = std::make_shared<Gathering>([this, chosen = successor_](const Status&) {
    if (successor_ == chosen) lead(false);
  });
  for (const auto& [id, node] : nodes_) gather(told, node, notice);
  told->arrive();
}

pb::Roster Roster::roster() {
  pb::Roster roster;
  for (const auto& [id, node] : nodes_) {
    if (!node.is_admin_client) roster.add_present(id);
    if (node.profile.pool_bytes == 0) continue;
    pb::Roster::Pool& pool = *roster.add_pools();
    *pool.mutable_node() = messages::full_contact_of(node.profile);
    pool.set_is_keeper(node.profile.is_keeper);
  }
  roster.mutable_departed()->Add(departed_.begin(), departed_.end());
  roster.set_successor(successor_);
  roster.set_disks(messages::to_bytes(recorder_->disks()));
  roster.set_absent(messages::pack(absences_.at(leader_.now())));
  return roster;
}

}  // namespace kvactor::actors
