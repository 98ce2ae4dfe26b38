#include "actors/base/actor.hpp"
#include "core/copy/gpu_lane.hpp"
#include "core/model/tally.hpp"

namespace kvactor::actors {
namespace {

/// The copy stream of one GPU and one direction. It has a thread of its own, since any CUDA call
/// may have to wait for the driver. With nothing in flight it has no timer either.
class GpuCopyStream final : public Actor<messages::GpuStreamActor> {
 public:
  GpuCopyStream(caf::actor_config& config, std::unique_ptr<core::GpuStream> stream)
      : Actor(config, "gpu_stream"), lane_(std::in_place, std::move(stream)) {}

  void on(const messages::Copy& order) {
    lane_->push(order.job, now());
    poll();
  }

  void on(messages::Await& request, const Reply<>& reply) {
    const auto passed = [reply](Code code) { reply(messages::status_reply({code, {}})); };
    const auto interrupted = [operation = request.operation] { return operation->interrupted(); };
    lane_->watch({std::move(request.events), interrupted, passed}, now());
    poll();
  }

  pb::Done on(messages::Prepare) {
    const Code code = lane_->prepare();
    return messages::status_reply(code == Code::ok ? Status() : core::explained(code));
  }

  void on(messages::Tick) { poll(); }

 private:
  /// The stream is destroyed on this actor's thread, and not on whichever drops the last handle.
  void on_exit() override { lane_.reset(); }

  void poll() {
    if (const std::optional<core::Time> again = lane_->poll(now())) tick_by(*again);
  }

  std::optional<core::GpuLane> lane_;
};

}  // namespace

messages::GpuStreamActor spawn_gpu_stream(caf::actor_system& system, Placement placement,
                                          std::unique_ptr<core::GpuStream> stream) {
  return spawn<GpuCopyStream>(system, placement, std::move(stream));
}

}  // namespace kvactor::actors
