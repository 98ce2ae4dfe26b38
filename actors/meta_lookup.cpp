#include "actors/meta_lookup.hpp"

#include <random>

namespace kvactor::actors {
namespace {

using messages::codes_reply;
using messages::items_of;

/// The meta lookup actor of a runtime that is in no cluster.
class MetaLookup final : public MetaLookupBase<messages::MetaLookupActor> {
 public:
  MetaLookup(caf::actor_config& config, LookupSetup setup)
      : MetaLookupBase(config, std::move(setup)) {}

  using MetaLookupBase::on;

  void on(pb::Match& query, const Reply<pb::Codes>& reply) {
    const bool is_prefix = query.query() == pb::Match::PREFIX;
    answer_match(query, directory_.match(items_of(query), is_prefix), reply);
  }

  pb::Codes on(const pb::Inspect& query) {
    return codes_reply(directory_.inspect(items_of(query)));
  }
  pb::Codes on(const pb::Reserve& request) { return reserve_here(request); }

  pb::Done on(const pb::Unreserve& request) {
    directory_.release(request.write(), items_of(request));
    return {};
  }

  void on(const pb::Commit& request, const Reply<pb::Codes>& reply) {
    commit_here(request, [reply](const std::vector<Code>& codes) { reply(codes_reply(codes)); });
  }

  void on(const pb::Remove& request, const Reply<pb::Removed>& reply) {
    remove_here(request.context(), items_of(request), reply);
  }

  void on(const pb::Reset& request, const Reply<pb::NewEpoch>& reply) {
    std::random_device random;
    const std::uint64_t id = std::uniform_int_distribution<std::uint64_t>(1)(random);
    reset_here(request.context(), {epoch() + 1, id}, reply);
  }

  void on(const pb::Evicted& notice) { forget(notice); }
};

}  // namespace

messages::MetaLookupActor spawn_meta_lookup(caf::actor_system& system, LookupSetup setup) {
  return spawn<MetaLookup>(system, Placement::scheduler, std::move(setup));
}

}  // namespace kvactor::actors
