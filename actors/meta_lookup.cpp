#include "actors/meta_lookup.hpp"

#include <random>

namespace kvactor::actors {
namespace {

using messages::items_of;
using messages::outcome;

/// The meta lookup actor of a runtime that is in no cluster.
class MetaLookup final : public MetaLookupBase<messages::MetaLookupActor> {
 public:
  MetaLookup(caf::actor_config& config, LookupSetup setup)
      : MetaLookupBase(config, std::move(setup)) {}

 private:
  behavior_type make_behavior() override {
    return {
        [this](pb::Match& query) {
          const bool is_prefix = query.query() == pb::Match::PREFIX;
          answer_match(query, directory_.match(items_of(query), is_prefix), reply());
          return Reply<>::later();
        },
        [this](const pb::Inspect& query) { return outcome(directory_.inspect(items_of(query))); },
        [this](const pb::Reserve& request) { return reserve_here(request); },
        [this](const pb::Check& request) { return check(request); },
        [this](const pb::Unreserve& request) {
          directory_.release(request.write(), items_of(request));
          return pb::Outcome();
        },
        [this](const pb::Commit& request) {
          commit_here(request, [answer = reply()](const auto& codes) { answer(outcome(codes)); });
          return Reply<>::later();
        },
        [this](const pb::Remove& request) {
          remove_here(request.context(), items_of(request), reply());
          return Reply<>::later();
        },
        [this](const pb::Reset& request) {
          std::random_device random;
          const std::uint64_t id = std::uniform_int_distribution<std::uint64_t>(1)(random);
          reset_here(request.context(), {epoch() + 1, id}, reply());
          return Reply<>::later();
        },
        [this](const pb::Evicted& notice) { forget(notice); },
    };
  }
};

}  // namespace

messages::MetaLookupActor spawn_meta_lookup(caf::actor_system& system, LookupSetup setup) {
  return system.spawn<MetaLookup>(std::move(setup));
}

}  // namespace kvactor::actors
