#include "actors/base/send.hpp"
#include "actors/cluster/member.hpp"
#include "actors/transfer/request.hpp"
#include "messages/wire.hpp"

namespace kvactor::actors {
namespace {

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

}  // namespace

void report_chain(const Route& route, const pb::Context& context, const core::Selection& selection,
                  core::OperationId claimant, core::KeepAlive keep_alive) {
  auto protect = messages::make<pb::Protect>(context, selection.chain());
  protect.set_claimant(claimant);
  tell_keeper(route, selection, std::move(protect), std::move(keep_alive));
}

void report_served(const Route& route, const pb::Context& context, const core::Selection& selection,
                   std::size_t known_blocks, core::KeepAlive keep_alive) try {
  auto served = messages::make<pb::Served>(context, selection.chain());
  served.set_known_blocks(known_blocks);
  tell_keeper(route, selection, std::move(served), std::move(keep_alive));
} catch (const std::bad_alloc&) {
  // A long chain takes megabytes. Eviction can do without it, and the operation must complete.
}

}  // namespace kvactor::actors
