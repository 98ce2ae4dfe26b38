#include <random>

#include "actors/local_lookup.hpp"

namespace kvactor::actors {
namespace {

using messages::codes_reply;
using messages::items_of;

/// The meta lookup actor of a runtime that is in no cluster.
class MetaLookup final : public Actor<messages::MetaLookupActor> {
 public:
  MetaLookup(caf::actor_config& config, LookupSetup setup)
      : Actor(config, "meta_lookup"), local_(*this, std::move(setup)) {}

  void on(const pb::Match& query, const Reply<pb::Codes>& reply) {
    const bool is_prefix = query.query() == pb::Match::PREFIX;
    local_.answer_match(query, local_.directory().match(items_of(query), is_prefix), reply);
  }

  pb::Holders on(const pb::Inspect& query) {
    return codes_reply<pb::Holders>(local_.directory().inspect(items_of(query)));
  }

  void on(const pb::Retain& request, const Reply<pb::Codes>& reply) {
    local_.retain(request, reply);
  }

  pb::Codes on(const pb::Reserve& request) { return local_.reserve(request); }

  pb::Codes on(const pb::Check& request) { return local_.check(request); }

  pb::Done on(const pb::Unreserve& request) {
    local_.unreserve(request);
    return {};
  }

  void on(const pb::Commit& request, const Reply<pb::Codes>& reply) {
    local_.commit(request, [reply](const std::vector<Code>& codes) { reply(codes_reply(codes)); });
  }

  void on(const pb::Remove& request, const Reply<pb::Removed>& reply) {
    local_.remove(request.context(), items_of(request), reply);
  }

  void on(const pb::Reset& request, const Reply<pb::NewEpoch>& reply) {
    std::random_device random;
    const std::uint64_t id = std::uniform_int_distribution<std::uint64_t>(1)(random);
    local_.reset(request.context(), {local_.epoch() + 1, id}, reply);
  }

  void on(const pb::Evicted& notice) { local_.forget(notice); }

 private:
  LocalLookup local_;
};

}  // namespace

messages::MetaLookupActor spawn_meta_lookup(caf::actor_system& system, LookupSetup setup) {
  return spawn<MetaLookup>(system, Placement::scheduler, std::move(setup));
}

}  // namespace kvactor::actors
