#include <algorithm>
#include <chrono>

#include "core/model/keys.hpp"
#include "runtime/api/cache_operation.hpp"

// `retain` and `release`.

namespace kvactor::detail {
namespace {

/// Each batch of a retention expires this much before the last, so that a chain's tail goes first.
constexpr Duration batch_stagger = std::chrono::milliseconds(10);

/// A retention goes from the chain's head, which a pool with little room left should retain. A
/// release, whose duration is zero, goes from the tail, which should be evicted first.
class RetainOperation final : public CacheOperation<Report> {
 public:
  RetainOperation(const Call& call, Duration duration)
      : CacheOperation(call),
        retainer_(core::digest(call.options.retainer).low),
        duration_(duration),
        expiry_(gate().now() + duration),
        next_block_(is_release() ? selection_->blocks() : 0),
        tally_(selection_->blocks()) {}

 private:
  [[nodiscard]] bool is_release() const { return duration_ == Duration::zero(); }

  void start(const core::KeepAlive& keep_alive) override {
    items_ =
        is_release() ? selection_->batch_before(next_block_) : selection_->batch(next_block_).items;
    if (items_.empty()) return complete_with(tally_.take_report());
    next_block_ = is_release() ? items_.front().block : items_.back().block + std::size_t{1};
    auto request = messages::make<pb::Retain>(request_context(), items_);
    request.set_retainer(retainer_);
    const Duration left = std::max<Duration>(expiry_ - gate().now(), Duration(1));
    request.set_duration_ns(is_release() ? 0 : left.count());
    expiry_ -= batch_stagger;
    ask(keep_alive, route().meta_lookup, std::move(request),
        [this, keep_alive](const pb::Codes& answer) {
          tally_.record(items_, messages::codes_of(answer));
          if (stop_code() == Code::ok) start(keep_alive);
        });
  }

  const std::uint64_t retainer_;
  const Duration duration_;
  core::Time expiry_;
  /// Where the next batch begins, or for a release where it ends.
  std::size_t next_block_;
  std::vector<core::Item> items_;
  core::Tally tally_;
};

}  // namespace

OperationPointer submit_retain(const Call& call, Duration duration) {
  return std::make_shared<RetainOperation>(call, duration)->submit(core::Traffic::retention);
}

}  // namespace kvactor::detail
