#pragma once

#include <cstddef>
#include <memory>
#include <mutex>

#include "core/devices/direct_read.hpp"
#include "cuda/cufile.hpp"
#include "cuda/driver.hpp"

namespace kvactor::cuda {

/// Owns the temporary buffer on one GPU that cuFile reads into, and that the GPU's readers share.
/// Any thread that may block can call it.
class Staging {
 public:
  /// Makes no CUDA call. `keep_alive` is released last, after all CUDA resources are freed.
  Staging(std::shared_ptr<Driver> driver, std::shared_ptr<CuFile> cufile, int gpu,
          std::size_t size_bytes, std::shared_ptr<const void> keep_alive);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  /// Allocates the buffer, unless an earlier call has. Requires a `Driver::Scope` of its GPU, and
  /// that cuFile has started.
  cudaError_t allocate(std::byte*& base);

  [[nodiscard]] Driver& driver() const { return *driver_; }
  [[nodiscard]] CuFile& cufile() const { return *cufile_; }
  [[nodiscard]] int gpu() const { return gpu_; }
  [[nodiscard]] std::size_t size_bytes() const { return size_bytes_; }

 private:
  std::shared_ptr<const void> keep_alive_;
  std::shared_ptr<Driver> driver_;
  std::shared_ptr<CuFile> cufile_;
  int gpu_;
  std::size_t size_bytes_;

  std::mutex mutex_;
  void* base_ = nullptr;
  bool is_registered_ = false;
};

/// Makes no CUDA call until the first read. Requires that the driver has started.
std::unique_ptr<core::DirectReader> make_direct_reader(std::shared_ptr<Staging> staging,
                                                       std::size_t request_bytes);

}  // namespace kvactor::cuda
