#include <random>

#include "actors/local_lookup.hpp"
#include "actors/store/lookups.hpp"
#include "core/cluster/node.hpp"

namespace kvactor::actors {
namespace {

using messages::codes_reply;
using messages::items_of;

/// The meta lookup actor of a runtime that is in no cluster.
class MetaLookup final : public Actor<messages::MetaLookupActor> {
 public:
  MetaLookup(caf::actor_config& config, LookupSetup setup, core::disk::Mark mark,
             core::store::Position store_position)
      : Actor(config, "meta_lookup"),
        local_(*this, std::move(setup)),
        mark_(mark),
        store_position_(store_position) {}

  void on(const pb::Match& query, const Reply<pb::Codes>& reply) {
    if (!local_.store()) {
      const bool is_prefix = query.query() == pb::Match::PREFIX;
      return local_.answer_match(query, local_.directory().match(items_of(query), is_prefix),
                                 reply);
    }
    ask_store(items_of(query), local_.directory().match(items_of(query), false),
              [=, this](const std::vector<Code>& codes, const std::string& /*in_store*/) {
                local_.answer_match(query, codes, reply);
              });
  }

  void on(const pb::Inspect& query, const Reply<pb::Holders>& reply) {
    ask_store(items_of(query), local_.directory().inspect(items_of(query)),
              [reply](const std::vector<Code>& codes, const std::string& in_store) {
                auto found = codes_reply<pb::Holders>(codes);
                found.set_in_store(in_store);
                reply(std::move(found));
              });
  }

  void on(const pb::Retain& request, const Reply<pb::Codes>& reply) {
    local_.retain(request, reply);
  }

  pb::Codes on(const pb::Reserve& request) { return local_.reserve(request); }

  pb::Codes on(const pb::Check& request) { return local_.check(request); }

  pb::Done on(const pb::Unreserve& request) {
    local_.directory().release(request.write(), items_of(request));
    return {};
  }

  void on(const pb::Commit& request, const Reply<pb::Codes>& reply) {
    local_.commit(request, [reply](const std::vector<Code>& codes) { reply(codes_reply(codes)); });
  }

  void on(const pb::Remove& request, const Reply<pb::Removed>& reply) {
    if (!local_.store()) return local_.remove(request.context(), items_of(request), reply);
    local_.remove(request.context(), items_of(request), [=, this](pb::Removed& removed) {
      write_marker(marker_for(request), [=](const pb::Applied& marked) mutable {
        removed.set_shortfall(shortfall_of(marked));
        reply(std::move(removed));
      });
    });
  }

  /// With a store, the reset is the applying of its marker, so that the epoch rises once.
  void on(const pb::Reset& request, const Reply<pb::NewEpoch>& reply) {
    if (!local_.store()) return reset(request.context(), reply);
    write_marker(marker_for(request), [=, this](const pb::Applied& marked) {
      if (marked.code() == 0) {
        pb::NewEpoch raised;
        raised.set_epoch(marked.epoch());
        return reply(std::move(raised));
      }
      reset(request.context(), [reply, marked](pb::NewEpoch& raised) {
        raised.set_shortfall(shortfall_of(marked));
        reply(std::move(raised));
      });
    });
  }

  pb::Applied on(const pb::ApplyMarkers& request) {
    const core::store::Position to = messages::from_message(request.to());
    if (messages::from_message(request.from()) == store_position_ && to != store_position_) {
      if (request.is_reset()) {
        local_.reset({}, {local_.epoch() + 1, epoch_id_for(request.to())}, nullptr);
        mark_ = {};
      } else {
        local_.remove({}, items_of(request), nullptr);
        raise_mark(to);
      }
      tell(local_.store(), messages::MarkersApplied{local_.cache(), store_position_ = to});
      note_store_position();
    }
    pb::Applied applied;
    *applied.mutable_position() = messages::to_message(store_position_);
    applied.set_epoch(local_.epoch());
    return applied;
  }

  void on(const pb::Evicted& notice) { local_.forget(notice); }

 private:
  /// Calls `then` with the codes and `pb::Holders::in_store`, once the store's hits are added.
  template <class Then>
  void ask_store(std::span<const core::Item> items, std::vector<Code> codes, Then then) {
    pb::FindStored query = local_.store() ? query_for_misses({}, items, codes) : pb::FindStored();
    if (query.items().empty()) return then(codes, {});
    query.set_cache(local_.cache());
    ask(local_.store(), std::move(query),
        [codes = std::move(codes), then = std::move(then)](const pb::Codes& stored) mutable {
          const std::string in_store = add_store_hits(codes, stored);
          then(codes, in_store);
        });
  }

  void write_marker(pb::WriteMarker request, std::function<void(const pb::Applied&)> then) {
    *request.mutable_context() = messages::shortened(request.context());
    request.set_cache(local_.cache());
    ask(local_.store(), std::move(request), std::move(then));
  }

  void reset(const pb::Context& context, LocalLookup::Then<pb::NewEpoch> then) {
    std::random_device random;
    const std::uint64_t id = std::uniform_int_distribution<std::uint64_t>(1)(random);
    mark_ = {};
    local_.reset(context, {local_.epoch() + 1, id}, std::move(then));
  }

  /// A cluster may use these disks later, and takes their store position for its own. The mark
  /// tells it that the disks have had a removal which its other nodes lack.
  void raise_mark(core::store::Position applied) {
    using core::cluster::mix;
    mark_ = {mark_.count + 1, mix(mark_.id, mix(applied.count, applied.id)) | 1U};
  }

  /// One request at a time waits for the disks, since they may hang.
  void note_store_position() {
    if (std::exchange(is_noting_, true)) return;
    local_.make_durable(mark_, store_position_, [this, position = store_position_](pb::Flushed&) {
      is_noting_ = false;
      if (position != store_position_) note_store_position();
    });
  }

  LocalLookup local_;
  core::disk::Mark mark_;
  core::store::Position store_position_;
  bool is_noting_ = false;
};

}  // namespace

messages::MetaLookupActor spawn_meta_lookup(caf::actor_system& system, LookupSetup setup,
                                            core::disk::Mark mark,
                                            core::store::Position store_position) {
  return spawn<MetaLookup>(system, Placement::scheduler, std::move(setup), mark, store_position);
}

}  // namespace kvactor::actors
