#include "actors/base/actor.hpp"
#include "actors/sources/gds/direct.hpp"

namespace kvactor::actors {
namespace {

/// Makes blocking cuFile reads, one at a time, on a thread of its own.
class DirectReader final : public Actor<messages::DirectReaderActor> {
 public:
  DirectReader(caf::actor_config& config, std::unique_ptr<core::DirectReader> device)
      : Actor(config, "direct_reader"), device_(std::move(device)) {}

  messages::Staged on(const messages::ReadDirect& request) {
    return {device_->read(request.parts, request.staging_offset)};
  }

  void on(messages::Rest) { device_->rest(); }

 private:
  /// On this thread, and not on whichever drops the last handle.
  void on_exit() override { device_ = nullptr; }

  std::unique_ptr<core::DirectReader> device_;
};

}  // namespace

messages::DirectReaderActor spawn_direct_reader(caf::actor_system& system, Placement placement,
                                                std::unique_ptr<core::DirectReader> reader) {
  return spawn<DirectReader>(system, placement, std::move(reader));
}

}  // namespace kvactor::actors
