#pragma once

#include <cstddef>
#include <span>

#include "actors/transfer/route.hpp"
#include "core/admission/keep_alive.hpp"
#include "core/eviction/use_log.hpp"
#include "core/model/selection.hpp"

// How eviction policies hear of what calls have used. Any thread may call these, and none waits.

namespace kvactor::actors {

/// Logs a use of this node's pool. Storage is woken only for a request, or for a long log.
void report_use(const messages::StorageActor& storage, core::UseLog& log, const core::Use& use);
/// Logs the items that a call has found in a view, for the pool that `holders` names for each.
void report_found(const Route& route, const core::shared_index::View& view, core::Use::Kind kind,
                  std::span<const core::Item> items,
                  std::span<const core::shared_index::View::Holder> holders);

/// Tells eviction of the chain that a write is about to add to.
void report_chain(const Route& route, const pb::Context& context, const core::Selection& selection,
                  core::OperationId claimant, core::KeepAlive keep_alive);
/// Tells eviction of a request, once its blocks are stored.
void report_served(const Route& route, const pb::Context& context, const core::Selection& selection,
                   std::size_t known_blocks, core::KeepAlive keep_alive);

}  // namespace kvactor::actors
