#include "tests/sim/sim_gpu.hpp"

#include <cstring>
#include <deque>

namespace kvactor::sim {

using namespace std::chrono_literals;

/// A chunk, or without runs the caller's kernel.
class SimGpu::Work final : public core::GpuEvent {
 public:
  Work(std::shared_ptr<SimGpu> gpu, std::span<const core::Run> runs, Code code)
      : gpu_(std::move(gpu)),
        runs_(runs.begin(), runs.end()),
        code_(code),
        due_(gpu_->story_.now() + gpu_->dice_.up_to(2ms)) {}

  [[nodiscard]] std::optional<Code> poll() const override {
    return is_done_ || (runs_.empty() && is_due()) ? std::optional(code_) : std::nullopt;
  }
  Status make_stream_wait(kvactor::Stream /*stream*/) const override { return {}; }

  [[nodiscard]] bool is_due() const { return !gpu_->is_hung && gpu_->story_.now() >= due_; }

  Code finish() {
    if (gpu_->on_runs) gpu_->on_runs(runs_);
    // A copy that fails may have moved some of its bytes.
    if (code_ != Code::ok) runs_.resize(runs_.size() / 2);
    for (const core::Run& run : runs_) {
      run.from == nullptr ? std::memset(run.to, 0, run.size_bytes)
                          : std::memcpy(run.to, run.from, run.size_bytes);
    }
    is_done_ = true;
    return code_;
  }

 private:
  std::shared_ptr<SimGpu> gpu_;
  std::vector<core::Run> runs_;
  Code code_;
  Duration due_;
  bool is_done_ = false;
};

class SimGpu::Stream final : public core::GpuStream {
 public:
  explicit Stream(std::shared_ptr<SimGpu> gpu)
      : gpu_(std::move(gpu)), chunk_bytes_(gpu_->dice_.pick({4_KiB, 32_KiB, 16_MiB})) {}

  Code prepare() noexcept override { return Code::ok; }
  std::uint64_t chunk_bytes(const core::Grant& /*grant*/) noexcept override { return chunk_bytes_; }

  Queued enqueue(std::span<const core::Run> runs, const char* /*label*/) noexcept override {
    const Code queued = gpu_->fails() ? Code::cuda_memcpy_error : Code::ok;
    const Code ended = gpu_->fails() ? Code::cuda_stream_synchronize_error : queued;
    queue_.push_back(std::make_shared<Work>(gpu_, runs, ended));
    return {queued, queued == Code::ok ? queue_.back() : nullptr};
  }

  std::optional<Code> poll() noexcept override {
    if (!queue_.front()->is_due()) return std::nullopt;
    const Code code = queue_.front()->finish();
    queue_.pop_front();
    return code;
  }

 private:
  std::shared_ptr<SimGpu> gpu_;
  std::uint64_t chunk_bytes_;
  std::deque<std::shared_ptr<Work>> queue_;
};

bool SimGpu::fails() {
  if (!dice_.one_in(error_odds)) return false;
  story_.count("fault: CUDA error");
  return true;
}

Status SimGpu::use(std::int16_t /*gpu*/) {
  return fails() ? Status(Code::cuda_stream_create_error, "there is no context") : Status();
}

Result<core::GpuEvents> SimGpu::mark(After after, std::span<const std::int16_t> /*gpus*/) {
  if (after.kind() == After::Kind::nothing) return core::GpuEvents();
  const Code code = fails() ? Code::cuda_stream_synchronize_error : Code::ok;
  return core::GpuEvents{std::make_shared<Work>(shared_from_this(), std::span<core::Run>(), code)};
}

std::unique_ptr<core::GpuStream> SimGpu::open_stream(std::int16_t /*gpu*/,
                                                     core::Direction /*direction*/) {
  return std::make_unique<Stream>(shared_from_this());
}

}  // namespace kvactor::sim
