#pragma once

#include <chrono>
#include <cstddef>
#include <span>

#include "actors/transfer/route.hpp"
#include "core/admission/keep_alive.hpp"
#include "core/eviction/use_log.hpp"
#include "core/model/selection.hpp"

// How eviction policies hear of what calls have used. Any thread may call these, and none waits.

namespace kvactor::messages {
struct NeighbourReads;
struct SharedCache;
}  // namespace kvactor::messages

namespace kvactor::actors {

struct Member;

/// How long uses are collected before other nodes are told of them.
inline constexpr Duration report_pause = std::chrono::milliseconds(10);

/// Logs a use of this node's pool. Storage is woken only for a request, or for a long log.
void report_use(const messages::StorageActor& storage, core::UseLog& log, const core::Use& use);
/// Logs the items that a call has found in a view, for the pool that `holders` names for each.
void report_found(const Route& route, const core::shared_index::View& view, core::Use::Kind kind,
                  std::span<const core::Item> items,
                  std::span<const core::shared_index::View::Holder> holders);

/// Logs a use for other nodes: a match or a load for its holder, and a request for this node's
/// circle and for the holders that its match has found.
void report_to_others(const Member& member, core::Time now, const messages::SharedCache& cache,
                      const core::Use& use);
/// Sends what has been logged for other nodes, as one notice for each. On a node with a pool, only
/// the cache's meta lookup actor may call it.
void send_use_reports(const Member& member, core::Time now, const Key& identity,
                      messages::NeighbourReads& reads);

/// Tells eviction of the chain that a write is about to add to.
void report_chain(const Route& route, const pb::Context& context, const core::Selection& selection,
                  core::OperationId claimant, core::KeepAlive keep_alive);
/// Tells eviction of a request, once its blocks are stored. With `more_follows`, the chain counts
/// only as used.
void report_served(const Route& route, const pb::Context& context, const core::Selection& selection,
                   std::size_t known_blocks, core::KeepAlive keep_alive);

}  // namespace kvactor::actors
