#pragma once

#include <algorithm>
#include <cstring>
#include <latch>
#include <thread>
#include <vector>

#include "tests/cuda/platform.hpp"
#include "tests/support/blocks.hpp"
#include "tests/support/catch.hpp"

// The caller's side of a GPU test, in plain CUDA calls.

namespace kvactor::test {

using Bytes = std::vector<std::byte>;

inline void must(cudaError_t error) {
  if (error != cudaSuccess) FAIL("CUDA error " << error << ": " << cudaGetErrorString(error));
}

/// Comes before all else in a case, so that it sees what is left at the end.
struct GpuCase {
  GpuCase() { platform::begin_case(); }
  GpuCase(const GpuCase&) = delete;
  GpuCase& operator=(const GpuCase&) = delete;
  ~GpuCase() {
    const std::string faults = platform::end_case();
    if (!faults.empty()) FAIL_CHECK(faults);
  }
};

/// Starts `untouched`. Its calls make its GPU current, and wait for that GPU's default stream.
class GpuMemory {
 public:
  explicit GpuMemory(std::size_t size_bytes, int gpu = 0) : size_bytes_(size_bytes), gpu_(gpu) {
    must(cudaSetDevice(gpu_));
    must(cudaMalloc(&data_, size_bytes));
    clear();
  }
  GpuMemory(const GpuMemory&) = delete;
  GpuMemory& operator=(const GpuMemory&) = delete;
  ~GpuMemory() { cudaFree(data_); }

  [[nodiscard]] std::byte* data() const { return static_cast<std::byte*>(data_); }
  [[nodiscard]] Device device() const { return Device::gpu(static_cast<std::int16_t>(gpu_)); }

  void write(std::span<const std::byte> bytes) const {
    must(cudaSetDevice(gpu_));
    must(cudaMemcpy(data_, bytes.data(), bytes.size(), cudaMemcpyHostToDevice));
    // A copy from pageable memory may return before it has arrived.
    must(cudaStreamSynchronize(nullptr));
  }
  [[nodiscard]] Bytes read() const {
    Bytes bytes(size_bytes_);
    must(cudaSetDevice(gpu_));
    must(cudaMemcpy(bytes.data(), data_, size_bytes_, cudaMemcpyDeviceToHost));
    return bytes;
  }
  void clear() const { write(Bytes(size_bytes_, untouched)); }
  [[nodiscard]] bool is_untouched() const {
    return same_bytes(read(), Bytes(size_bytes_, untouched));
  }

  /// Queues a copy of all of `source`, which stands for a kernel of the model.
  void copy_from(const GpuMemory& source, cudaStream_t stream) const {
    must(cudaMemcpyAsync(data_, source.data_, size_bytes_, cudaMemcpyDefault, stream));
  }

 private:
  void* data_ = nullptr;
  std::size_t size_bytes_;
  int gpu_;
};

/// Blocks end to end on a GPU.
class GpuBlocks : public GpuMemory {
 public:
  GpuBlocks(std::size_t count, std::size_t block_bytes, int gpu = 0)
      : GpuMemory(count * block_bytes, gpu), count_(count), block_bytes_(block_bytes) {}
  GpuBlocks(std::span<const Key> keys, std::size_t block_bytes, int gpu = 0)
      : GpuBlocks(keys.size(), block_bytes, gpu) {
    write(Blocks(keys, block_bytes).all());
  }

  operator Buffers() const { return Buffers::contiguous(data(), count_, block_bytes_, device()); }

  [[nodiscard]] bool holds(std::span<const Key> keys) const {
    return same_bytes(read(), Blocks(keys, block_bytes_).all());
  }
  /// Whether every block has its first `size_bytes`.
  [[nodiscard]] bool holds_start(std::span<const Key> keys, std::size_t size_bytes) const {
    const Bytes bytes = read();
    Blocks expected(keys, block_bytes_);
    for (std::size_t block = 0; block < count_; ++block) {
      const auto found = std::span(bytes).subspan(block * block_bytes_, size_bytes);
      if (!same_bytes(found, expected[block].first(size_bytes))) return false;
    }
    return true;
  }

 private:
  std::size_t count_;
  std::size_t block_bytes_;
};

class OwnStream {
 public:
  explicit OwnStream(int gpu = 0, unsigned flags = cudaStreamNonBlocking) {
    must(cudaSetDevice(gpu));
    must(cudaStreamCreateWithFlags(&stream_, flags));
  }
  OwnStream(const OwnStream&) = delete;
  OwnStream& operator=(const OwnStream&) = delete;
  ~OwnStream() { cudaStreamDestroy(stream_); }

  [[nodiscard]] cudaStream_t get() const { return stream_; }

 private:
  cudaStream_t stream_ = nullptr;
};

/// A kernel that runs until it is released.
class SlowKernel {
 public:
  explicit SlowKernel(cudaStream_t stream) { platform::stall(stream, released_); }
  SlowKernel(const SlowKernel&) = delete;
  SlowKernel& operator=(const SlowKernel&) = delete;
  ~SlowKernel() { release(); }

  void release() const { *released_ = true; }

 private:
  std::shared_ptr<std::atomic<bool>> released_ = std::make_shared<std::atomic<bool>>(false);
};

/// Whether the capture has survived.
inline bool end_capture(cudaStream_t stream) {
  cudaGraph_t graph = nullptr;
  return cudaStreamEndCapture(stream, &graph) == cudaSuccess &&
         cudaGraphDestroy(graph) == cudaSuccess;
}

/// Whether a capture that another thread has begun in global mode survives `work`.
template <class Work>
bool spares_capture(Work work) {
  const OwnStream stream;
  std::latch begun(1);
  std::latch done(1);
  bool has_survived = false;
  std::thread engine([&] {
    cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal);
    begun.count_down();
    done.wait();
    has_survived = end_capture(stream.get());
  });
  begun.wait();
  work();
  done.count_down();
  engine.join();
  return has_survived;
}

}  // namespace kvactor::test
