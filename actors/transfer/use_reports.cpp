#include "actors/transfer/use_reports.hpp"

#include <algorithm>
#include <map>

#include <caf/actor_system.hpp>

#include "actors/base/send.hpp"
#include "actors/cluster/member.hpp"
#include "messages/wire.hpp"

namespace kvactor::actors {
namespace {

using core::shared_index::View;

/// How long the uses of neighbours' pools are collected before their holders are told.
constexpr Duration report_pause = std::chrono::milliseconds(10);

/// Sends a notice to the storage actor that keeps the chain, on this node or another.
template <class Notice>
void tell_keeper(const Route& route, const core::Selection& selection, Notice notice,
                 core::KeepAlive keep_alive) {
  auto then = [keep_alive = std::move(keep_alive)](const pb::Done&) {};
  notice.set_cache(route.cache);
  if (route.deposits()) {
    *notice.mutable_context() = route.cluster->to_home(notice.context(), selection);
    ask(route.cluster->member->leader, std::move(notice), std::move(then));
  } else {
    ask(route.storage, std::move(notice), std::move(then));
  }
}

void report_in_pool(const Route& route, const View& view, View::Holder holder, core::Use use) {
  if (view.is_own(holder)) return report_use(route.storage, *route.uses, use);
  use.holder = view.pool(holder).node;
  const messages::SharedCache& cache = *route.cluster->cache;
  if (!cache.neighbour_reads->uses.add(use)) return;
  tell_at(route.system->clock().now() + report_pause, cache.meta_lookup, messages::Tick{});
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

void report_neighbour_reads(const Member& member, const Key& identity,
                            messages::NeighbourReads& reads) {
  std::map<core::cluster::NodeId, pb::Found> notices;
  reads.uses.drain([&](const core::Use& use) {
    pb::Found::Use& added = *notices[use.holder].add_uses();
    added.set_items(messages::pack(use.items));
    added.set_is_load(use.kind == core::Use::Kind::load);
  });
  for (auto& [holder, notice] : notices) {
    *notice.mutable_context() = messages::addressed({}, identity, holder);
    tell(member.leader, std::move(notice));
  }
}

void report_chain(const Route& route, const pb::Context& context, const core::Selection& selection,
                  core::OperationId claimant, core::KeepAlive keep_alive) {
  if (route.deposits()) {
    // The home must know what this node has read before it evicts for this write.
    const messages::SharedCache& cache = *route.cluster->cache;
    // It hears of the chain from the sink.
    return report_neighbour_reads(*route.cluster->member, cache.identity, *cache.neighbour_reads);
  }
  auto protect = messages::make<pb::Protect>(context, selection.chain());
  protect.set_claimant(claimant);
  tell_keeper(route, selection, std::move(protect), std::move(keep_alive));
}

void report_served(const Route& route, const pb::Context& context, const core::Selection& selection,
                   std::size_t known_blocks, core::KeepAlive keep_alive) try {
  if (!route.deposits()) {
    // By the log, so that the uses of the caller's next call cannot overtake it.
    return report_use(route.storage, *route.uses,
                      {core::Use::Kind::request, route.cache, selection.chain(), known_blocks});
  }
  auto served = messages::make<pb::Served>(context, selection.chain());
  served.set_known_blocks(known_blocks);
  tell_keeper(route, selection, std::move(served), std::move(keep_alive));
} catch (const std::bad_alloc&) {
  // A long chain takes megabytes. Eviction can do without it, and the operation must complete.
}

}  // namespace kvactor::actors
