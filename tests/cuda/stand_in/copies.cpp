// What moves bytes. Addresses are looked up again when the work runs, so that memory which has gone
// by then is noticed.

#include <algorithm>
#include <cstring>
#include <random>
#include <span>

#include "cuda/checksum.hpp"
#include "cuda/scatter.hpp"
#include "tests/cuda/stand_in/machine.hpp"

using namespace kvactor::test::stand_in;
using kvactor::cuda::ChecksumEntry;
using kvactor::cuda::ScatterEntry;

namespace {

struct Copy {
  void* to;
  const void* from;
  std::size_t size_bytes;
};

/// For an address of the host's or the GPU's.
void note_write(const void* address) {
  if (const auto* found = range_at(machine().registrations, address))
    address = found->second.mapped;
  const auto* mapping = range_at(machine().mappings, address);
  if (mapping != nullptr && mapping->second.is_read_only) broke("a write to read-only memory");
}

/// Pageable memory does not count: CUDA would make the calling thread wait for such a copy.
std::byte* seen_by_engine(const void* address, std::size_t size_bytes, int gpu) {
  if (const auto* found = range_at(machine().registrations, address)) {
    address = found->second.mapped + (static_cast<const std::byte*>(address) - found->first);
  }
  return seen_by_kernel(address, size_bytes, gpu);
}

cudaError_t submit_copies(std::vector<Copy> copies, cudaStream_t stream) {
  const Queue* queue = queue_of(stream);
  if (queue == nullptr) return cudaErrorInvalidResourceHandle;
  const auto resolve = [gpu = queue->gpu](const Copy& copy) -> std::optional<Copy> {
    std::byte* to = seen_by_engine(copy.to, copy.size_bytes, gpu);
    const std::byte* from = seen_by_engine(copy.from, copy.size_bytes, gpu);
    if (to != nullptr && from != nullptr) return Copy{to, from, copy.size_bytes};
    broke("a copy is not within one allocation of its GPU or one registration");
    return std::nullopt;
  };
  for (const Copy& copy : copies) {
    if (!resolve(copy)) return cudaErrorInvalidValue;
    note_write(copy.to);
  }
  machine().counters.dma_copies += copies.size();
  std::shuffle(copies.begin(), copies.end(), std::mt19937_64(copies.size()));
  return submit(stream, {.run = [resolve, all = std::move(copies)] {
                  for (const Copy& copy : all) {
                    if (const auto at = resolve(copy))
                      std::memcpy(at->to, at->from, at->size_bytes);
                  }
                }});
}

#if CUDART_VERSION >= 12080
cudaError_t submit_batch(void* const* targets, const void* const* sources, const std::size_t* sizes,
                         std::size_t count, const cudaMemcpyAttributes* attributes,
                         const std::size_t* firsts, std::size_t sets, cudaStream_t stream) {
  if (stream == nullptr || stream == cudaStreamLegacy) return broke("a batch on the legacy stream");
  if (sets == 0 || sets > count || firsts[0] != 0 || firsts[sets - 1] >= count) {
    return broke("a batch's attributes do not cover its copies");
  }
  for (std::size_t set = 0; set < sets; ++set) {
    if (set != 0 && firsts[set] <= firsts[set - 1]) return broke("attributes out of order");
    if (attributes[set].srcAccessOrder != cudaMemcpySrcAccessOrderStream) {
      return broke("a batch may read its sources out of the stream's order");
    }
  }
  std::vector<Copy> copies;
  for (std::size_t i = 0; i < count; ++i) {
    if (sizes[i] == 0) return broke("an empty copy in a batch");
    if (!machine().takes_host_addresses &&
        (range_at(machine().registrations, targets[i]) != nullptr ||
         range_at(machine().registrations, sources[i]) != nullptr)) {
      return broke("a batch has host addresses that this GPU cannot use");
    }
    copies.push_back({targets[i], sources[i], sizes[i]});
  }
  return submit_copies(std::move(copies), stream);
}
#endif

void run_scatter(const void* table, unsigned count, unsigned threads, int gpu) {
  const std::byte* found = seen_by_kernel(table, count * sizeof(ScatterEntry), gpu);
  if (found == nullptr) {
    broke("a kernel's table is not mapped");
    return;
  }
  std::vector<ScatterEntry> entries(count);
  std::memcpy(entries.data(), found, count * sizeof(ScatterEntry));
  for (ScatterEntry& entry : entries) {
    note_write(entry.to);
    entry.to = reinterpret_cast<unsigned char*>(seen_by_kernel(entry.to, entry.size_bytes, gpu));
    entry.from =
        reinterpret_cast<unsigned char*>(seen_by_kernel(entry.from, entry.size_bytes, gpu));
    if (entry.to != nullptr && entry.from != nullptr) continue;
    broke("a kernel used an address that is not mapped");
    return;
  }
  for (unsigned thread = threads; thread-- != 0;) {
    kvactor::cuda::scatter(entries.data(), count, thread, threads);
  }
}

void run_checksum(const void* table, unsigned count, unsigned block_threads, int gpu) {
  std::byte* found = seen_by_kernel(table, count * sizeof(ChecksumEntry), gpu);
  if (found == nullptr) {
    broke("a kernel's table is not mapped");
    return;
  }
  kvactor::cuda::ChecksumTables tables{};
  for (unsigned thread = 0; thread < block_threads; ++thread) {
    kvactor::cuda::fill_tables(tables, thread, block_threads);
  }
  for (ChecksumEntry& entry : std::span(reinterpret_cast<ChecksumEntry*>(found), count)) {
    const auto* data =
        reinterpret_cast<const unsigned char*>(seen_by_kernel(entry.data, entry.size_bytes, gpu));
    if (data == nullptr || reinterpret_cast<std::uintptr_t>(entry.data) % 4 != 0) {
      broke("a kernel used an address that is not mapped, or not aligned");
      return;
    }
    entry.checksum = 0;
    for (unsigned lane = 0; lane < kvactor::cuda::warp_threads; ++lane) {
      entry.checksum ^= kvactor::cuda::checksum_share(tables, data, entry.size_bytes, lane);
    }
  }
}

/// 0 for what is not a kernel.
unsigned launch_bound(const void* kernel) {
  if (kernel == kvactor::cuda::scatter_kernel()) return kvactor::cuda::scatter_block_threads;
  return kernel == kvactor::cuda::checksum_kernel() ? kvactor::cuda::checksum_block_threads : 0;
}

}  // namespace

std::byte* kvactor::test::stand_in::seen_by_kernel(const void* address, std::size_t size_bytes,
                                                   int gpu) {
  const auto* found = range_at(machine().mappings, address);
  if (found == nullptr || found->second.gpu.value_or(gpu) != gpu) return nullptr;
  const std::size_t offset = static_cast<const std::byte*>(address) - found->first;
  return offset + size_bytes <= found->second.size_bytes ? found->second.bytes + offset : nullptr;
}

const void* kvactor::cuda::checksum_kernel() {
  return reinterpret_cast<const void*>(&run_checksum);
}

const void* kvactor::cuda::scatter_kernel() {
  return reinterpret_cast<const void*>(&run_scatter);
}

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  return api(__func__, Needs::no_capture, [&] {
    *attributes = {};
    return launch_bound(kernel) != 0 ? cudaSuccess : broke("no such kernel");
  });
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                             std::size_t /*shared_bytes*/, cudaStream_t stream) {
  return api(__func__, Needs::context, [&] {
    const Queue* queue = queue_of(stream);
    if (queue == nullptr || queue->gpu != current_gpu()) {
      return broke("a launch on a stream of another GPU", cudaErrorInvalidResourceHandle);
    }
    if (grid.x == 0 || block.x == 0 || block.x > launch_bound(kernel) ||
        grid.y * grid.z * block.y * block.z != 1) {
      return broke("a bad launch", cudaErrorInvalidConfiguration);
    }
    const void* table = nullptr;
    unsigned count = 0;
    std::memcpy(static_cast<void*>(&table), arguments[0], sizeof(table));
    std::memcpy(&count, arguments[1], sizeof(count));
    if (kernel == kvactor::cuda::checksum_kernel()) {
      return submit(stream, {.run = [table, count, threads = block.x, gpu = queue->gpu] {
                      run_checksum(table, count, threads, gpu);
                    }});
    }
    machine().counters.kernel_entries += count;
    return submit(stream, {.run = [table, count, threads = grid.x * block.x, gpu = queue->gpu] {
                    run_scatter(table, count, threads, gpu);
                  }});
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t size_bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return api(__func__, Needs::context, [&] {
    if (kind != cudaMemcpyDefault) return broke("the stand-in only infers directions");
    return submit_copies({{to, from, size_bytes}}, stream);
  });
}

#if CUDART_VERSION >= 13000
cudaError_t cudaMemcpyBatchAsync(void* const* targets, const void* const* sources,
                                 const std::size_t* sizes, std::size_t count,
                                 cudaMemcpyAttributes* attributes, std::size_t* firsts,
                                 std::size_t sets, cudaStream_t stream) {
  return api(__func__, Needs::context, [&] {
    return submit_batch(targets, sources, sizes, count, attributes, firsts, sets, stream);
  });
}
#elif CUDART_VERSION >= 12080
cudaError_t cudaMemcpyBatchAsync(void** targets, void** sources, std::size_t* sizes,
                                 std::size_t count, cudaMemcpyAttributes* attributes,
                                 std::size_t* firsts, std::size_t sets, std::size_t* /*failed*/,
                                 cudaStream_t stream) {
  return api(__func__, Needs::context, [&] {
    return submit_batch(targets, sources, sizes, count, attributes, firsts, sets, stream);
  });
}
#endif

cudaError_t cudaMemcpy(void* to, const void* from, std::size_t size_bytes, cudaMemcpyKind kind) {
  return api(__func__, Needs::no_capture, [&] {
    const int gpu = current_gpu().value_or(0);
    if (kind != cudaMemcpyDeviceToHost) to = seen_by_kernel(to, size_bytes, gpu);
    if (kind != cudaMemcpyHostToDevice) from = seen_by_kernel(from, size_bytes, gpu);
    if (to == nullptr || from == nullptr) return broke("a bad cudaMemcpy");
    const cudaError_t error = synchronize(nullptr);
    if (error == cudaSuccess) std::memcpy(to, from, size_bytes);
    return error;
  });
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
