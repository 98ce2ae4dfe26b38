#include "actors/cluster/leader_removals.hpp"

#include <algorithm>

#include "actors/store/lookups.hpp"

namespace kvactor::actors {

using core::cluster::History;
using core::cluster::Profile;
using core::cluster::Registry;

/// A removal that a node repeats by itself has no deadline.
core::Time LeaderRemovals::limit_of(const pb::Context& context) const {
  constexpr Duration without_deadline = std::chrono::minutes(1);
  return core::deadline_after(
      leader_.now(), context.remaining_ns() == 0 ? without_deadline : messages::remaining(context));
}

pb::Context LeaderRemovals::context_until(core::Time limit) const {
  return messages::context_for(std::max(limit - leader_.now(), Duration(1)));
}

bool LeaderRemovals::has_store() const {
  return std::ranges::any_of(
      roster_->nodes(), [](const auto& each) { return !each.second.profile.store_url.empty(); });
}

/// The marker comes second, so that a slow store does not delay the removal. Applying the marker
/// removes the parts once more, in case a load has brought one back from the store meanwhile.
void LeaderRemovals::remove(LeaderCache& cache, const Profile& caller, const pb::Remove& request,
                            const Reply<pb::Removed>& answer) {
  Registry& registry = cache.registry;
  const bool must_record = registry.must_record_next_removal();
  auto removed = messages::codes_reply<pb::Removed>(
      registry.remove(messages::items_of(request), leader_.now(), random_id_()));
  spread(cache, request.context(), registry.history().last_step(), must_record,
         [=, this, identity = cache.identity, limit = limit_of(request.context()),
          had_store = has_store()](const std::string& shortfall) mutable {
           removed.set_shortfall(shortfall);
           if (!roster_ || (!had_store && !has_store())) {
             return answer(std::move(removed));
           }
           write_marker(identity, caller, limit, marker_for(request),
                        [removed, answer](const pb::Applied& marked) mutable {
                          if (removed.shortfall().empty())
                            removed.set_shortfall(shortfall_of(marked));
                          answer(std::move(removed));
                        });
         });
}

/// With a store, the reset is the applying of its marker, so that the epoch rises once. If there is
/// no marker in time, the cluster begins an epoch without it.
void LeaderRemovals::reset(LeaderCache& cache, const Profile& caller, const pb::Reset& request,
                           const Reply<pb::NewEpoch>& answer) {
  if (!has_store()) return begin_epoch(cache, request.context(), answer);
  const core::Time limit = limit_of(request.context());
  write_marker(cache.identity, caller, limit, marker_for(request),
               [=, this, identity = cache.identity](const pb::Applied& marked) {
                 if (marked.code() == 0) {
                   pb::NewEpoch raised;
                   raised.set_epoch(marked.epoch());
                   raised.set_shortfall(marked.shortfall());
                   return answer(std::move(raised));
                 }
                 const auto found = caches_.find(identity);
                 if (found == caches_.end()) return answer.fail(Code::not_leader);
                 begin_epoch(found->second, context_until(limit), [=](pb::NewEpoch raised) {
                   raised.set_shortfall(shortfall_of(marked));
                   answer(std::move(raised));
                 });
               });
}

void LeaderRemovals::begin_epoch(LeaderCache& cache, const pb::Context& context,
                                 std::function<void(pb::NewEpoch)> then) {
  cache.registry.reset(random_id_());
  const History& history = cache.registry.history();
  spread(cache, context, history, true,
         [then = std::move(then), epoch = history.epoch.counter](const std::string& shortfall) {
           pb::NewEpoch raised;
           raised.set_epoch(epoch);
           raised.set_shortfall(shortfall);
           then(std::move(raised));
         });
}

void LeaderRemovals::write_marker(const Key& identity, const Profile& caller, core::Time limit,
                                  pb::WriteMarker request,
                                  std::function<void(const pb::Applied&)> then) {
  const auto cache = caches_.find(identity);
  const Profile* node =
      cache == caches_.end() ? nullptr : cache->second.registry.store_node_for(caller);
  if (node == nullptr) {
    return then(messages::status_reply<pb::Applied>(
        {Code::unreachable, "no node with the store (store.url) has the cache open"}));
  }
  *request.mutable_context() =
      messages::addressed(messages::shortened(context_until(limit)), identity);
  leader_.ask(roster_->nodes().at(node->id).peer, std::move(request), std::move(then));
}

/// Every node with a store sees each marker, and the first to ask applies it for all.
void LeaderRemovals::apply_markers(LeaderCache& cache, const pb::ApplyMarkers& request,
                                   const Reply<pb::Applied>& answer) {
  Registry& registry = cache.registry;
  const History& history = registry.history();
  const core::disk::Mark to = messages::from_message(request.to());
  const bool is_due = messages::from_message(request.from()) == history.store_position &&
                      to != history.store_position;
  if (is_due) {
    if (request.is_reset() && !history.has_had_epoch(epoch_id_for(request.to()))) {
      registry.reset(epoch_id_for(request.to()));
    } else if (!request.items().empty()) {
      registry.remove(messages::items_of(request), leader_.now(), random_id_());
    }
    registry.set_store_position(to);
  }
  pb::Applied applied;
  *applied.mutable_position() = messages::to_message(history.store_position);
  applied.set_epoch(history.epoch.counter);
  spread(cache, request.context(), history.removals.empty() ? history : history.last_step(), is_due,
         [applied, answer](const std::string& shortfall) mutable {
           applied.set_shortfall(shortfall);
           answer(std::move(applied));
         });
}

void LeaderRemovals::record(const LeaderCache& cache, bool is_needed, Recorder::Written then) {
  roster_->recorder().write(cache.identity, cache.registry.part_bytes().size(),
                            cache.registry.history(), is_needed, std::move(then));
}

void LeaderRemovals::spread(const LeaderCache& cache, const pb::Context& context,
                            const History& step, bool must_record, Spread then) {
  const auto followed = std::make_shared<Gathering>(
      [this, then = std::move(then), shortfall = roster_->shortfall()](const Status& status) {
        if (!status) {
          then("a node or the cluster's records did not confirm it: " + status.message());
        } else {
          then(shortfall.empty() && roster_ ? roster_->doubt_of_lead() : shortfall);
        }
      });
  const pb::History message = messages::to_message(step);
  const pb::Context shorter = messages::shortened(context);
  for (const auto& [id, node] : roster_->nodes()) {
    if (const Registry::Attachment* attachment = cache.registry.attachment_of(id)) {
      roster_->gather(followed, node, cache.sync(shorter, *attachment, message));
    } else if (node.profile.pool_bytes != 0) {
      offer_and_sync(followed, cache, node, shorter);
    }
  }
  record(cache, must_record, [followed](const Status& status) { followed->arrive(status); });
}

/// A node that has not attached a cache may have blocks of it all the same.
void LeaderRemovals::offer_and_sync(const std::shared_ptr<Gathering>& followed,
                                    const LeaderCache& cache, const Roster::Node& node,
                                    pb::Context context) {
  const core::Time limit = limit_of(context);
  followed->expect();
  leader_.ask(
      node.peer, cache.offer(context),
      [=, this, identity = cache.identity, id = node.profile.id](pb::OfferReply& answer) mutable {
        Status status = messages::status_of(answer);
        const auto open = caches_.find(identity);
        const Registry::Attachment* attachment =
            open == caches_.end() ? nullptr : open->second.registry.attachment_of(id);
        if (attachment != nullptr) {
          const pb::History all = messages::to_message(open->second.registry.history());
          context.set_remaining_ns(context_until(limit).remaining_ns());
          roster_->gather(followed, roster_->nodes().at(id),
                          open->second.sync(context, *attachment, all));
          status = {};
        } else if (status && answer.refusal().empty()) {
          status = core::explained(Code::unreachable);
        }
        followed->arrive(status);
      });
}

}  // namespace kvactor::actors
