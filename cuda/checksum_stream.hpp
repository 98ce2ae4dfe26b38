#pragma once

#include <cstddef>
#include <span>

#include <cuda_runtime_api.h>

#include "core/devices/direct_read.hpp"
#include "cuda/checksum.hpp"

namespace kvactor::cuda {

/// Verifies the checksums of parts in GPU memory, on a CUDA stream that it owns, and sleeps until
/// that is done. One thread uses it, and every call must be inside a `Driver::Scope` of its GPU.
class ChecksumStream {
 public:
  /// Creates the stream, its event and the table. The next call retries whatever has failed.
  cudaError_t set_up();
  /// Frees what `set_up` made.
  void tear_down();

  /// Sets the address of each part that fails its checksums to null. Parts whose address is already
  /// null are skipped. After an error no address may be trusted. Requires a `set_up` since the last
  /// error.
  cudaError_t check(std::span<const core::FilePart> parts, std::span<std::byte*> addresses);

 private:
  static constexpr unsigned table_entries = 4096;

  cudaError_t run(unsigned entries);

  cudaStream_t stream_ = nullptr;
  cudaEvent_t event_ = nullptr;
  /// Pinned, and mapped for the kernel.
  ChecksumEntry* table_ = nullptr;
  void* mapped_table_ = nullptr;
  /// A kernel may still be using the table.
  bool is_busy_ = false;
};

}  // namespace kvactor::cuda
