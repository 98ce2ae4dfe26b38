#include "actors/transfer/use_reports.hpp"

#include <algorithm>
#include <map>

#include <caf/actor_system.hpp>

#include "actors/base/send.hpp"
#include "actors/cluster/notices.hpp"
#include "core/cluster/home.hpp"
#include "messages/wire.hpp"

namespace kvactor::actors {
namespace {

using core::shared_index::View;

core::Time time_of(const Route& route) {
  return route.system->clock().now();
}

/// A stalled receiver keeps `keep_alive`, which bounds its mailbox.
template <class Receiver, class Notice>
void tell_bounded(const Receiver& receiver, Notice notice, core::KeepAlive keep_alive) {
  ask(receiver, std::move(notice), [keep_alive = std::move(keep_alive)](const pb::Done&) {});
}

template <class Notice>
void tell_home(const Route& route, const core::Selection& selection, Notice notice,
               core::KeepAlive keep_alive) {
  const Member& member = *route.cluster->member;
  const core::Time now = time_of(route);
  if (member.links) {
    const std::vector<core::cluster::Profile> pools = member.pools->all(now);
    const core::cluster::Profile* home =
        core::cluster::home_among(pools, member.profile, ClusterRoute::digest_of(selection));
    if (home != nullptr && is_told_by_link(member, *home)) {
      return send_notice(member, now, route.identity, home->id, std::move(notice));
    }
  }
  *notice.mutable_context() = route.cluster->to_home(notice.context(), selection);
  tell_bounded(member.leader, std::move(notice), std::move(keep_alive));
}

void report_in_pool(const Route& route, const View& view, View::Holder holder, core::Use use) {
  if (view.is_own(holder)) return report_use(route.storage, *route.uses, use);
  use.holder = view.pool(holder).node;
  report_to_others(*route.cluster->member, time_of(route), *route.cluster->cache, use);
}

/// New blocks enter the eviction order a window at a time, so without this a chain would lose its
/// head first. The policy learns nothing from it.
void report_step(const Route& route, const pb::Context& context, const core::Selection& selection,
                 core::KeepAlive keep_alive) {
  const std::vector<core::Item> chain = selection.chain();
  if (chain.empty()) return;
  if (!route.deposits()) {
    return report_use(route.storage, *route.uses, {core::Use::Kind::match, route.cache, chain});
  }
  pb::Found found;
  *found.mutable_context() = context;
  found.add_uses()->set_items(messages::pack(chain));
  tell_home(route, selection, std::move(found), std::move(keep_alive));
}

}  // namespace

void report_use(const messages::StorageActor& storage, core::UseLog& log, const core::Use& use) {
  if (use.items.empty() && use.kind != core::Use::Kind::request) return;
  const std::size_t wake_above = use.kind == core::Use::Kind::request ? 0 : core::batch_items;
  if (log.add(use, wake_above)) tell(storage, messages::Tick{});
}

void report_found(const Route& route, const View& view, core::Use::Kind kind,
                  std::span<const core::Item> items, std::span<const View::Holder> holders) {
  // Usually one pool has the leading items, and nobody has the rest.
  const View::Holder first = holders.empty() ? 0 : holders.front();
  const auto rest = std::ranges::find_if(holders, [first](auto each) { return each != first; });
  if (std::all_of(rest, holders.end(), [](auto each) { return each == 0; })) {
    const auto leading = items.first(static_cast<std::size_t>(rest - holders.begin()));
    if (first != 0) report_in_pool(route, view, first, {kind, route.cache, leading});
    return;
  }
  std::map<View::Holder, std::vector<core::Item>> found;
  for (std::size_t i = 0; i < holders.size(); ++i) {
    if (holders[i] != 0) found[holders[i]].push_back(items[i]);
  }
  for (const auto& [holder, its_items] : found) {
    report_in_pool(route, view, holder, {kind, route.cache, its_items});
  }
}

void report_to_others(const Member& member, core::Time now, const messages::SharedCache& cache,
                      const core::Use& use) {
  const bool is_request = use.kind == core::Use::Kind::request;
  if (is_request && (!member.has_pool() || member.pools->all(now, 2).size() < 2)) return;
  if (use.items.empty() || !cache.neighbour_reads->uses.add(use)) return;
  tell_at(now + report_pause, cache.meta_lookup, messages::Tick{});
}

void send_use_reports(const Member& member, core::Time now, const Key& identity,
                      messages::NeighbourReads& reads) {
  std::map<core::cluster::NodeId, pb::Found> notices;
  std::vector<core::cluster::NodeId> circle;
  reads.uses.drain([&](const core::Use& use) {
    pb::Found::Use packed;
    packed.set_items(messages::pack(use.items));
    if (use.kind != core::Use::Kind::request) {
      if (member.has_pool()) reads.holders.add(use.holder, use.items.front());
      packed.set_is_load(use.kind == core::Use::Kind::load);
      *notices[use.holder].add_uses() = std::move(packed);
      return;
    }
    packed.set_known_blocks(use.known_blocks);
    if (use.reuse) packed.set_reuse(*use.reuse);
    if (circle.empty())
      circle = core::cluster::circle_of(member.profile.id, member.pools->all(now));
    std::vector<core::cluster::NodeId> hearers = circle;
    reads.holders.add_holders_of(use.items, hearers);
    for (const core::cluster::NodeId node : hearers) {
      if (node != member.profile.id) *notices[node].add_uses() = packed;
    }
  });
  for (auto& [node, notice] : notices) send_notice(member, now, identity, node, std::move(notice));
}

void report_chain(const Route& route, const pb::Context& context, const core::Selection& selection,
                  core::OperationId claimant, core::KeepAlive keep_alive) {
  if (route.deposits()) {
    // The home must know what this node has read before it evicts for this write. It hears of the
    // chain from the sink.
    return send_use_reports(*route.cluster->member, time_of(route), route.identity,
                            *route.cluster->cache->neighbour_reads);
  }
  auto protect = messages::make<pb::Protect>(context, selection.chain());
  protect.set_cache(route.cache);
  protect.set_claimant(claimant);
  tell_bounded(route.storage, std::move(protect), std::move(keep_alive));
}

void report_served(const Route& route, const pb::Context& context, const core::Selection& selection,
                   std::size_t known_blocks, core::KeepAlive keep_alive) try {
  const core::Selection::Hints& hints = selection.hints();
  if (hints.more_follows) return report_step(route, context, selection, std::move(keep_alive));
  known_blocks = hints.hit_blocks.value_or(known_blocks);
  const std::vector<core::Item> chain = selection.chain();
  if (route.deposits()) {
    auto served = messages::make<pb::Served>(context, chain);
    served.set_known_blocks(known_blocks);
    if (hints.reuse) served.set_reuse(*hints.reuse);
    return tell_home(route, selection, std::move(served), std::move(keep_alive));
  }
  // By the log, so that the uses of the caller's next call cannot overtake it.
  const core::Use request{
      core::Use::Kind::request, route.cache, chain, known_blocks, 0, hints.reuse};
  report_use(route.storage, *route.uses, request);
  if (route.cluster) {
    report_to_others(*route.cluster->member, time_of(route), *route.cluster->cache, request);
  }
} catch (const std::bad_alloc&) {
  // A long chain takes megabytes. Eviction can do without it, and the operation must complete.
}

}  // namespace kvactor::actors
