#include "core/model/keys.hpp"
#include "runtime/api/cache_operation.hpp"

// `retain` and `release`.

namespace kvactor::detail {
namespace {

/// It sends its batches from the chain's tail to its head. The tail then expires no later than the
/// head, and so is the first to lose its retention in a pool that retains too much.
class RetainOperation final : public CacheOperation<Report> {
 public:
  RetainOperation(const Call& call, Duration duration)
      : CacheOperation(call),
        retainer_(core::digest(call.options.retainer).low),
        duration_(duration),
        unsent_blocks_(selection_->blocks()),
        tally_(selection_->blocks()) {}

 private:
  void start(const core::KeepAlive& keep_alive) override {
    items_ = selection_->batch_before(unsent_blocks_);
    if (items_.empty()) return complete_with(tally_.take_report());
    unsent_blocks_ = items_.front().block;
    auto request = messages::make<pb::Retain>(request_context(), items_);
    request.set_retainer(retainer_);
    request.set_duration_ns(duration_.count());
    ask(keep_alive, route().meta_lookup, std::move(request),
        [this, keep_alive](const pb::Codes& answer) {
          tally_.record(items_, messages::codes_of(answer));
          if (stop_code() == Code::ok) start(keep_alive);
        });
  }

  const std::uint64_t retainer_;
  const Duration duration_;
  std::size_t unsent_blocks_;
  std::vector<core::Item> items_;
  core::Tally tally_;
};

}  // namespace

OperationPointer submit_retain(const Call& call, Duration duration) {
  return std::make_shared<RetainOperation>(call, duration)->submit(core::Traffic::retention);
}

}  // namespace kvactor::detail
