
#include "actors/cluster/member.hpp"
#include "actors/store/flush.hpp"
#include "actors/transfer/use_reports.hpp"
#include "core/index/inspector.hpp"
#include "core/index/match.hpp"
#include "core/model/limits.hpp"
#include "runtime/api/cache_operation.hpp"

// The calls that move no block.

namespace kvactor::detail {
namespace {

using messages::make;

Status status_after(const std::string& shortfall) {
  if (shortfall.empty()) return {};
  return {Code::incomplete, "it is done on the nodes that were reached, but " + shortfall};
}

/// Leaves the operation's mutex to the thread that brings the reply. It does not yield, since on a
/// busy core that would cost a whole time slice.
void pass_a_moment() {
  using std::chrono::steady_clock;
  const auto end = steady_clock::now() + std::chrono::microseconds(1);
  while (steady_clock::now() < end) continue;
}

class MatchOperation final : public BatchedOperation<Report> {
 public:
  MatchOperation(const Call& call, Query query) : BatchedOperation(call), query_(query) {}

 private:
  void send(const core::KeepAlive& keep_alive) override {
    if (match_here()) return;
    auto match = make<pb::Match>(request_context(), batch_.items);
    match.set_first_block(static_cast<std::uint32_t>(first_block_));
    match.set_end_block(static_cast<std::uint32_t>(batch_.end_block));
    match.set_query(query_.kind() == Query::Kind::prefix ? pb::Match::PREFIX : pb::Match::BATCH);
    // A window may span batches. Then all hits are fetched, and `conclude` finds it.
    if (is_window() && first_block_ == 0 && batch_.end_block == selection_->blocks()) {
      match.set_query(pb::Match::SLIDING_WINDOW);
      match.set_window_blocks(query_.window_blocks());
    }
    const bool stays_awake = runner() == actors::Runner::sender_if_idle && route().cluster &&
                             route().cluster->member->links;
    ask_about(keep_alive, route().meta_lookup, std::move(match));
    // Waking the caller would take a third of the time of a match on another host.
    if (stays_awake) poll_before_sleeping(pass_a_moment, reply_polling_time);
  }

  bool absorb(const std::vector<Code>& codes) override {
    codes_.insert(codes_.end(), codes.begin(), codes.end());
    return query_.kind() != Query::Kind::prefix ||
           std::ranges::find(codes, Code::miss) == codes.end();
  }

  Result<Report> conclude() override {
    while (codes_.size() < selection_->blocks()) {
      codes_.push_back(selection_->skips(codes_.size()) ? Code::skipped : Code::miss);
    }
    const std::size_t blocks =
        is_window()
            ? core::keep_window(codes_, query_.window_blocks())
            : static_cast<std::size_t>(std::ranges::find(codes_, Code::miss) - codes_.begin());
    return Report{blocks, std::move(codes_)};
  }

  /// Answers a short match from the shared indexes. Returns false if they leave any doubt.
  bool match_here() {
    using Holder = core::shared_index::View::Holder;
    if (!is_short() || !may_run_here()) return false;
    const core::shared_index::View view = route().view(epoch_, gate().now());
    std::optional<std::vector<Holder>> holders = traced({Stage::lookup, "match", "caller"}, [&] {
      return view.holders(batch_.items, query_.kind() == Query::Kind::prefix);
    });
    if (!holders) return false;
    std::vector<Code> parts(holders->size());
    std::ranges::transform(*holders, parts.begin(),
                           [](Holder holder) { return holder != 0 ? Code::ok : Code::miss; });
    codes_ = core::match(batch_.items, parts, 0, selection_->blocks(), query_);
    // Only the parts of blocks that hit are about to be used.
    const auto first_miss = std::ranges::find(codes_, Code::miss) - codes_.begin();
    const core::Item after_hits{{}, 0, static_cast<std::uint32_t>(first_miss)};
    for (auto i = core::index_of(batch_.items, after_hits); i < holders->size(); ++i) {
      if (codes_[batch_.items[i].block] != Code::ok) (*holders)[i] = 0;
    }
    actors::report_found(route(), view, core::Use::Kind::match, batch_.items, *holders);
    complete_with(conclude());
    return true;
  }

  /// A short match that has to ask the leader sends that request from its caller's thread.
  [[nodiscard]] actors::Runner runner() const override {
    return is_short() && is_started_by_caller() && route().borrows_threads
               ? actors::Runner::sender_if_idle
               : actors::Runner::scheduler;
  }

  [[nodiscard]] bool is_window() const { return query_.kind() == Query::Kind::sliding_window; }

  Query query_;
  std::vector<Code> codes_;
};

class InspectOperation final : public BatchedOperation<Inspection> {
 public:
  using BatchedOperation::BatchedOperation;

 private:
  void send(const core::KeepAlive& keep_alive) override {
    if (first_block_ == 0) {
      inspector_.emplace(*selection_, route().pool.node, route().has_disk);
      // Only a directory knows whether a part that no index lists is being written, or elsewhere.
      if (may_run_here()) {
        batch_.items = inspector_->record_listed(batch_.items, view());
        if (batch_.items.empty()) return take(keep_alive, {});
      }
    }
    ask(keep_alive, route().meta_lookup, make<pb::Inspect>(request_context(), batch_.items),
        [this, keep_alive](const pb::Holders& found) {
          inspector_->record_answer(batch_.items, messages::codes_of(found),
                                    messages::from_message(found), found.in_store(), view());
          take(keep_alive, {});
        });
  }

  bool absorb(const std::vector<Code>& /*codes*/) override { return true; }
  Result<Inspection> conclude() override { return inspector_->take(); }

  [[nodiscard]] core::shared_index::View view() const { return route().view(epoch_, gate().now()); }

  std::optional<core::Inspector> inspector_;
};

class RemoveOperation final : public BatchedOperation<Report> {
 public:
  explicit RemoveOperation(const Call& call)
      : BatchedOperation(call), tally_(selection_->blocks()) {}

 private:
  void send(const core::KeepAlive& keep_alive) override {
    ask(keep_alive, route().meta_lookup, make<pb::Remove>(request_context(), batch_.items),
        [this, keep_alive](const pb::Removed& removed) {
          if (shortfall_.empty()) shortfall_ = removed.shortfall();
          take(keep_alive, messages::codes_of(removed));
        });
  }

  bool absorb(const std::vector<Code>& codes) override {
    tally_.record_any(batch_.items, codes);
    return true;
  }

  Result<Report> conclude() override { return {status_after(shortfall_), tally_.take_report()}; }

  void end(const core::KeepAlive& keep_alive) override {
    once_durable(keep_alive, false, [this](const pb::Flushed& flushed) {
      if (shortfall_.empty()) shortfall_ = flushed.shortfall();
      complete_with(conclude());
    });
  }

  core::Tally tally_;
  std::string shortfall_;
};

class ResetOperation final : public CacheOperation<Epoch> {
 public:
  using CacheOperation::CacheOperation;

 private:
  void start(const core::KeepAlive& keep_alive) override {
    // The answer is taken even if the operation has timed out: the epoch has changed all the same.
    ask(keep_alive, route().meta_lookup, make<pb::Reset>(request_context()),
        [this, keep_alive](const pb::NewEpoch& raised) {
          auto outdated = make<pb::Outdated>(request_context());
          outdated.set_epoch(raised.epoch());
          actors::tell(route().session, std::move(outdated));
          once_durable(keep_alive, false, [this, raised](const pb::Flushed& flushed) {
            const std::string& shortfall =
                raised.shortfall().empty() ? flushed.shortfall() : raised.shortfall();
            complete_with({status_after(shortfall), Epoch{raised.epoch()}});
          });
        });
  }
};

class FlushOperation final : public CacheOperation<Flushed> {
 public:
  using CacheOperation::CacheOperation;

 private:
  void start(const core::KeepAlive& keep_alive) override {
    const auto then = [this](const pb::Flushed& flushed) {
      complete_with(Flushed{flushed.dropped_parts()});
    };
    if (!route().deposits()) {
      flush_here(keep_alive, then);
      return;
    }
    auto flush = make<pb::Flush>(route().cluster->to_node(request_context(), 0));
    flush.set_with_spills(true);
    ask(keep_alive, route().cluster->member->leader, std::move(flush), then);
  }

  void flush_here(const core::KeepAlive& keep_alive, std::function<void(pb::Flushed)> then) {
    auto flush = make<pb::Flush>(request_context());
    flush.set_cache(route().cache);
    const auto send = [&]<class Tier>(const Tier& tier, const pb::Flush& request, auto arrive) {
      if constexpr (std::is_same_v<Tier, messages::StorageActor>) {
        once_durable(keep_alive, true, arrive);
      } else {
        ask(keep_alive, tier, request, arrive);
      }
    };
    actors::flush_tiers(route().storage, route().store.actor, flush, send, std::move(then));
  }
};

}  // namespace

OperationPointer submit_match(const Call& call, Query query) {
  return std::make_shared<MatchOperation>(call, query)->submit(core::Traffic::lookup);
}

OperationPointer submit_inspect(const Call& call) {
  return std::make_shared<InspectOperation>(call)->submit(core::Traffic::lookup);
}

OperationPointer submit_remove(const Call& call) {
  return std::make_shared<RemoveOperation>(call)->submit(core::Traffic::lookup);
}

OperationPointer submit_reset(const Call& call) {
  return std::make_shared<ResetOperation>(call)->submit(core::Traffic::lookup);
}

OperationPointer submit_flush(const Call& call) {
  return std::make_shared<FlushOperation>(call)->submit(core::Traffic::lookup);
}

}  // namespace kvactor::detail
