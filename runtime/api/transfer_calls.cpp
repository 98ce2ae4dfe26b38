#include "actors/base/lent_thread.hpp"
#include "actors/cluster/member.hpp"
#include "actors/transfer/use_reports.hpp"
#include "core/model/limits.hpp"
#include "core/shared_index/small_load.hpp"
#include "runtime/api/cache_operation.hpp"

// The calls that move blocks: each is a transfer actor, apart from a small load from memory.

namespace kvactor::detail {
namespace {

constexpr int turns_to_reach_a_link = 24;
constexpr int turns_to_take_a_reply = 24;

class TransferOperation final : public CacheOperation<Report>, private actors::TransferOwner {
 public:
  TransferOperation(const Call& call, core::Direction direction, core::BufferMap buffers,
                    Fence fence, std::shared_ptr<SessionState> session)
      : CacheOperation(call),
        direction_(direction),
        buffers_(std::make_shared<const core::BufferMap>(std::move(buffers))),
        fence_(std::move(fence)),
        session_(std::move(session)),
        uses_gpu_(!buffers_->is_cpu_only()) {
    expect_devices(buffers_->devices().size());
  }

  /// A prefetch: a load without buffers.
  explicit TransferOperation(const Call& call) : CacheOperation(call) {}

 private:
  [[nodiscard]] bool is_small_load() const {
    return direction_ == core::Direction::load && buffers_ && !uses_gpu_ && fence_.events.empty() &&
           !cache_->providers && is_short() && selection_->total_bytes() <= core::small_load_bytes;
  }

  /// Loads by the shared indexes. Returns false unless all blocks were in memory on this host.
  bool load_here() {
    const core::shared_index::View view = route().view(epoch_, gate().now());
    const std::vector<core::Item> items = selection_->batch(0).items;
    const auto holders = traced({Stage::copy, "copy", "caller"}, [&] {
      return core::shared_index::load_small(view, *selection_, items, buffers_, *route().copier);
    });
    if (!holders) return false;

    core::Counters& counters = *route().counters;
    core::Tally tally(selection_->blocks());
    for (std::size_t first = 0, end = 0; first < items.size(); first = end) {
      bool is_own = true;
      for (end = first; end < items.size() && items[end].block == items[first].block; ++end) {
        const std::uint64_t size_bytes =
            selection_->shape().spec().parts[items[end].part].size_bytes;
        counters.loaded_bytes.add(size_bytes);
        if (view.is_own((*holders)[end])) continue;
        counters.mapped_bytes.add(size_bytes);
        is_own = false;
      }
      (is_own ? counters.memory_hits : counters.peer_hits).add(1);
      tally.record(items[first].block, Code::ok);
    }
    actors::report_found(route(), view, core::Use::Kind::load, items, *holders);
    buffers_ = nullptr;
    complete_with(tally.take_report());
    return true;
  }

  void start(const core::KeepAlive& keep_alive) override {
    if (is_small_load() && may_run_here() && load_here()) return;
    // A small load from another host sends its request from here, and wakes no thread for that.
    std::optional<actors::LentThread> here;
    if (is_small_load() && is_started_by_caller() && route().cluster &&
        route().cluster->member->links) {
      here.emplace(*route().system, turns_to_reach_a_link);
      if (route().borrows_threads) polling_keep_alive_ = keep_alive;
    }
    std::vector<messages::GpuStreamActor> gpu_streams;
    for (const Device device : buffers_ ? buffers_->devices() : std::vector<Device>()) {
      auto& stream = gpu_streams.emplace_back();
      if (device.kind == Device::Kind::gpu) stream = route().gpu_stream(device.index, direction_);
    }
    messages::GpuStreamActor fence_stream;
    if (!fence_.events.empty()) fence_stream = route().gpu_stream(fence_.gpu, direction_);
    actors::TransferRequest request{
        .keep_alive = keep_alive,
        .route = &route(),
        .owner = {shared_from_this(), static_cast<TransferOwner*>(this)},
        .direction = direction_,
        .selection = selection_,
        .buffers = std::move(buffers_),
        .epoch = epoch_,
        .deadline = deadline_,
        .may_wait = when_full_ == WhenFull::wait,
        .session = session_ ? std::optional(session_->write) : std::nullopt,
        .root = session_ ? session_->root : 0,
        .gpu_streams = std::move(gpu_streams),
        .fence_stream = std::move(fence_stream),
        .numa_node = fence_.numa_node,
        .max_lanes = cache_->max_lanes,
        .providers = cache_->providers,
    };
    on_stop(actors::start_transfer(std::move(request), std::move(fence_.events)));
  }

  [[nodiscard]] bool borrows_buffers() const override { return true; }
  [[nodiscard]] bool may_hang() const override { return uses_gpu_; }
  [[nodiscard]] std::uint32_t layers() const override { return selection_->layers(); }

  [[nodiscard]] pb::Context context() const override { return request_context(); }
  std::uint64_t fresh_id() override { return gate().fresh_id(); }
  [[nodiscard]] Code interrupted() const override { return stop_code(); }
  void announce_layers(std::uint32_t count, const Status& so_far, std::size_t device,
                       std::shared_ptr<const core::GpuEvent> event) override {
    announce(count, so_far, device, std::move(event));
  }

  [[nodiscard]] bool has_asked_for_layers() const override { return is_asked_for_layers(); }
  bool withhold_layers() override { return stop_announcing(); }

  /// Waking the stream's thread, and then the caller's, would take half of a small load's time.
  void awaits_link(Look look) override {
    struct Poll {
      /// It is destroyed after `look`.
      core::KeepAlive keep_alive;
      caf::actor_system* system;
      Look look;
      std::weak_ptr<void> unanswered{};

      void operator()() {
        if (!unanswered.expired()) return;
        const actors::LentThread here(*system, turns_to_take_a_reply);
        auto token = std::make_shared<bool>();
        unanswered = token;
        look(std::move(token));
      }
    };
    if (core::KeepAlive keep_alive = polling_keep_alive_.lock()) {
      poll_before_sleeping(Poll{std::move(keep_alive), route().system, std::move(look)},
                           reply_polling_time);
    }
  }

  void deliver(Result<Report> result) override {
    // A write leaves out the blocks that are not its session's, and says why.
    if (const std::shared_ptr<SessionState> session = std::move(session_)) {
      for (std::size_t block = 0; block < result->codes.size(); ++block) {
        if (session->begun[block] != Code::ok) result->codes[block] = session->begun[block];
      }
    }
    complete_with(std::move(result));
  }

  core::Direction direction_ = core::Direction::load;
  std::shared_ptr<const core::BufferMap> buffers_;
  Fence fence_;
  std::shared_ptr<SessionState> session_;
  bool uses_gpu_ = false;
  /// Set only for a load whose caller may look for the reply itself.
  core::KeepAlive::weak_type polling_keep_alive_;
};

}  // namespace

OperationPointer submit_transfer(const Call& call, core::Direction direction,
                                 core::BufferMap buffers, Fence fence,
                                 std::shared_ptr<SessionState> session) {
  const auto traffic =
      direction == core::Direction::load ? core::Traffic::load : core::Traffic::save;
  return std::make_shared<TransferOperation>(call, direction, std::move(buffers), std::move(fence),
                                             std::move(session))
      ->submit(traffic, call.selection->total_bytes());
}

OperationPointer submit_prefetch(const Call& call) {
  return std::make_shared<TransferOperation>(call)->submit(core::Traffic::load,
                                                           call.selection->total_bytes());
}

}  // namespace kvactor::detail
