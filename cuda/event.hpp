#pragma once

#include <memory>

#include "core/devices/gpu.hpp"
#include "cuda/driver.hpp"

namespace kvactor::cuda {

/// Owns a CUDA event of one GPU. The event is recorded only once, so it always stands for the same
/// point in the stream.
class RecordedEvent final : public core::GpuEvent {
 public:
  RecordedEvent(std::shared_ptr<Driver> driver, int gpu) : driver_(std::move(driver)), gpu_(gpu) {}
  RecordedEvent(const RecordedEvent&) = delete;
  RecordedEvent& operator=(const RecordedEvent&) = delete;
  ~RecordedEvent() override;

  /// Requires a `Driver::Scope` of the event's GPU, which must also be the stream's.
  cudaError_t record(cudaStream_t stream);

  [[nodiscard]] std::optional<Code> poll() const override;
  Status make_stream_wait(Stream stream) const override;

 private:
  std::shared_ptr<Driver> driver_;
  int gpu_;
  cudaEvent_t event_ = nullptr;
};

/// See `core::Gpus::mark`.
Result<core::GpuEvents> mark(const std::shared_ptr<Driver>& driver, After after,
                             std::span<const std::int16_t> gpus);

}  // namespace kvactor::cuda
