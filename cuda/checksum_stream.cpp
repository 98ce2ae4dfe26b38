#include "cuda/checksum_stream.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "core/assert.hpp"

namespace kvactor::cuda {

cudaError_t ChecksumStream::set_up() {
  cudaError_t error = cudaSuccess;
  if (stream_ == nullptr) {
    // This loads the kernel, and fails on a GPU that the build has no code for.
    cudaFuncAttributes attributes{};
    error = cudaFuncGetAttributes(&attributes, checksum_kernel());
    int least = 0;
    int greatest = 0;
    if (error == cudaSuccess) error = cudaDeviceGetStreamPriorityRange(&least, &greatest);
    if (error == cudaSuccess) {
      error = cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, greatest);
    }
  }
  if (error == cudaSuccess && event_ == nullptr) {
    // Waiting for any other kind of event spins.
    error = cudaEventCreateWithFlags(&event_, cudaEventBlockingSync | cudaEventDisableTiming);
  }
  if (error == cudaSuccess && table_ == nullptr) {
    void* memory = nullptr;
    error = cudaHostAlloc(&memory, table_entries * sizeof(ChecksumEntry), cudaHostAllocMapped);
    if (error == cudaSuccess) table_ = static_cast<ChecksumEntry*>(memory);
  }
  if (error == cudaSuccess && mapped_table_ == nullptr) {
    error = cudaHostGetDevicePointer(&mapped_table_, table_, 0);
  }
  if (error == cudaSuccess && is_busy_) {
    error = cudaStreamSynchronize(stream_);
    is_busy_ = error != cudaSuccess;
  }
  return error;
}

void ChecksumStream::tear_down() {
  if (is_busy_) is_busy_ = cudaStreamSynchronize(stream_) != cudaSuccess;
  if (table_ != nullptr && !is_busy_) cudaFreeHost(table_);
  if (event_ != nullptr) cudaEventDestroy(event_);
  if (stream_ != nullptr) cudaStreamDestroy(stream_);
  *this = {};
}

cudaError_t ChecksumStream::check(std::span<const core::FilePart> parts,
                                  std::span<std::byte*> addresses) {
  constexpr std::uint64_t piece_bytes = core::PartDescriptor::piece_bytes;
  struct Piece {
    const std::byte* data;
    std::uint32_t size_bytes;
    std::uint32_t checksum;
    std::size_t part;
  };
  std::vector<Piece> pieces;
  for (std::size_t part = 0; part < parts.size(); ++part) {
    const core::PartDescriptor& from = parts[part].descriptor;
    KVACTOR_ASSERT(from.checksums.size() == from.pieces());
    if (addresses[part] == nullptr) continue;
    for (std::uint64_t at = 0; at < from.size_bytes; at += piece_bytes) {
      const auto size = static_cast<std::uint32_t>(std::min(piece_bytes, from.size_bytes - at));
      pieces.push_back({addresses[part] + at, size, from.checksums[at / piece_bytes], part});
    }
  }

  for (std::span<const Piece> left = pieces; !left.empty();) {
    const auto count = static_cast<unsigned>(std::min<std::size_t>(left.size(), table_entries));
    for (unsigned i = 0; i < count; ++i) {
      // Preset to a wrong checksum, so that a piece which the kernel never reached fails.
      table_[i] = {reinterpret_cast<const unsigned char*>(left[i].data), left[i].size_bytes,
                   ~left[i].checksum};
    }
    if (const cudaError_t error = run(count); error != cudaSuccess) return error;
    for (unsigned i = 0; i < count; ++i) {
      if (table_[i].checksum != left[i].checksum) addresses[left[i].part] = nullptr;
    }
    left = left.subspan(count);
  }
  return cudaSuccess;
}

cudaError_t ChecksumStream::run(unsigned entries) {
  std::array<void*, 2> arguments{&mapped_table_, &entries};
  cudaError_t error = cudaLaunchKernel(checksum_kernel(), dim3(checksum_blocks),
                                       dim3(checksum_block_threads), arguments.data(), 0, stream_);
  if (error == cudaSuccess) error = cudaEventRecord(event_, stream_);
  if (error == cudaSuccess) error = cudaEventSynchronize(event_);
  is_busy_ = error != cudaSuccess;
  return error;
}

}  // namespace kvactor::cuda
