#include "cuda/copy_stream.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <new>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "core/assert.hpp"
#include "cuda/dma_batch.hpp"
#include "cuda/event.hpp"
#include "cuda/profiler_range.hpp"
#include "cuda/scatter.hpp"

namespace kvactor::cuda {
namespace {

using core::Run;

/// For a smaller copy, a copy engine spends longer starting than copying, and the scatter kernel is
/// faster.
constexpr std::size_t dma_from_bytes = 28_KiB;
/// The chunk size for pinned memory: a third of a millisecond on a fast link, which is long enough
/// to poll for.
constexpr std::uint64_t direct_chunk_bytes = 16_MiB;

/// The chunk size for host memory that is not pinned, and so goes through a bounce buffer.
constexpr std::uint64_t bounced_chunk_bytes = 2_MiB;

/// The most copies that a chunk gives the scatter kernel. Any more go to the copy engines.
constexpr std::size_t table_entries = 16'384;

/// The pinned memory of one queued chunk.
struct Scratch {
  std::array<ScatterEntry, table_entries> table;
  /// Takes the place of pool memory that is not pinned.
  std::array<std::byte, bounced_chunk_bytes> bounce;
};

class CopyStream final : public core::GpuStream {
 public:
  CopyStream(std::shared_ptr<Driver> driver, std::shared_ptr<HostPools> pools, int gpu,
             core::Direction direction)
      : driver_(std::move(driver)),
        pools_(std::move(pools)),
        gpu_(gpu),
        is_load_(direction == core::Direction::load) {}
  CopyStream(const CopyStream&) = delete;
  CopyStream& operator=(const CopyStream&) = delete;

  ~CopyStream() override {
    if (stream_ == nullptr) return;
    const Driver::Scope scope(*driver_, gpu_);
    if (scope.error() != cudaSuccess) return;
    cudaStreamDestroy(stream_);
    // A GPU that has hung may still use the scratch memory.
    if (scratch_ != nullptr && queued_ == 0) cudaFreeHost(scratch_);
  }

  Code prepare() noexcept override {
    if (prepared_ == Code::ok) return prepared_;
    const Driver::Scope scope(*driver_, gpu_);
    prepared_ = driver_->note(scope.error(), Code::cuda_stream_create_error);
    if (prepared_ == Code::ok) prepared_ = set_up();
    return prepared_;
  }

  std::uint64_t chunk_bytes(const core::Grant& grant) noexcept override try {
    if (grant.extents.empty()) return bounced_chunk_bytes;
    const std::shared_ptr<const PinnedPool> pool = pool_of(grant.extents[0], grant.is_borrowed);
    return pool && pool->is_all_pinned() ? direct_chunk_bytes : bounced_chunk_bytes;
  } catch (const std::bad_alloc&) {
    return bounced_chunk_bytes;
  }

  Queued enqueue(std::span<const Run> runs, const char* label) noexcept override {
    const ProfilerRange range(label);
    KVACTOR_ASSERT(queued_ < max_chunks);
    const std::size_t index = (oldest_ + queued_++) % max_chunks;
    Chunk& chunk = chunks_[index];
    try {
      const Driver::Scope scope(*driver_, gpu_);
      chunk.code = driver_->note(scope.error(), Code::cuda_stream_create_error);
      if (chunk.code == Code::ok) chunk.code = prepared_;
      if (chunk.code == Code::ok) {
        chunk.code = driver_->note(submit(runs, chunk, scratch_[index]), Code::cuda_memcpy_error);
      }
    } catch (const std::bad_alloc&) {
      chunk.code = Code::out_of_resources;
    }
    return {chunk.code, chunk.event};
  }

  std::optional<Code> poll() noexcept override {
    Chunk& chunk = chunks_[oldest_];
    // Without an event, only an empty stream shows that nothing of the chunk is left.
    const std::optional<Code> ended = chunk.event ? chunk.event->poll() : poll_stream();
    if (!ended) return std::nullopt;
    const Code code = chunk.code == Code::ok ? *ended : chunk.code;
    if (code == Code::ok) {
      for (const Run& run : chunk.unbounce) std::memcpy(run.to, run.from, run.size_bytes);
    }
    chunk = Chunk();
    oldest_ = (oldest_ + 1) % max_chunks;
    --queued_;
    return code;
  }

 private:
  struct Chunk {
    Code code = Code::ok;
    std::shared_ptr<RecordedEvent> event;
    /// For a save: the copies from the bounce buffer into the pool, to make once the GPU is done.
    std::vector<Run> unbounce;
  };
  /// How much of its scratch the chunk that is being built has used.
  struct Used {
    unsigned entries = 0;
    std::size_t bounce_bytes = 0;
  };

  /// What fails here is tried again for the next job.
  Code set_up() {
    if (stream_ == nullptr) {
      // Loading a kernel may wait for the whole GPU, which had better happen before any copy.
      cudaFuncAttributes attributes{};
      has_kernel_ = cudaFuncGetAttributes(&attributes, scatter_kernel()) == cudaSuccess;
      // The batch call takes pinned memory only by an address that the GPU can use.
      int takes_host_addresses = 0;
      cudaDeviceGetAttribute(&takes_host_addresses, cudaDevAttrCanUseHostPointerForRegisteredMem,
                             gpu_);
      if (takes_host_addresses == 0) batch_.avoid_batch_call();
      // High priority, so that the kernel's few blocks do not queue behind all of the model's.
      int least = 0;
      int greatest = 0;
      cudaError_t error = cudaDeviceGetStreamPriorityRange(&least, &greatest);
      if (error == cudaSuccess) {
        error = cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, greatest);
      }
      if (error != cudaSuccess) return driver_->note(error, Code::cuda_stream_create_error);
    }
    if (scratch_ == nullptr) {
      // This works in many places where pinning the pool does not.
      void* memory = nullptr;
      const cudaError_t error =
          cudaHostAlloc(&memory, max_chunks * sizeof(Scratch), cudaHostAllocMapped);
      if (error != cudaSuccess) return driver_->note(error, Code::cuda_host_register_error);
      scratch_ = static_cast<Scratch*>(memory);
    }
    return Code::ok;
  }

  cudaError_t submit(std::span<const Run> runs, Chunk& chunk, Scratch& scratch) {
    batch_.clear();
    // A pool that was unmapped since the last chunk may have left its addresses to another.
    mapped_.clear();
    Used used;
    // All the runs of a chunk come from one grant, and so from one pool.
    const std::shared_ptr<const PinnedPool> pool =
        runs.empty() ? nullptr : pool_of(host_side(runs[0]), runs[0].is_borrowed);
    for (Run run : runs) {
      while (run.size_bytes != 0) {
        const std::size_t size_bytes = contiguous_bytes(run, pool.get());
        const cudaError_t error = add({run.to, run.from, size_bytes, false, run.is_borrowed},
                                      pool.get(), chunk, scratch, used);
        if (error != cudaSuccess) return error;
        run = {run.to + size_bytes, run.from + size_bytes, run.size_bytes - size_bytes,
               run.is_merged, run.is_borrowed};
      }
    }

    auto event = std::make_shared<RecordedEvent>(driver_, gpu_);
    cudaError_t error = batch_.submit(stream_);
    if (error == cudaSuccess && used.entries != 0) error = launch(scratch, used.entries);
    if (error == cudaSuccess) error = event->record(stream_);
    if (error == cudaSuccess) chunk.event = std::move(event);
    return error;
  }

  [[nodiscard]] const std::byte* host_side(const Run& run) const {
    return is_load_ ? run.from : run.to;
  }

  /// Returns null for borrowed memory that is not a pool, such as a staging buffer for files. Runs
  /// from GDS staging count as the own pool's, and never take the bounce buffer.
  std::shared_ptr<const PinnedPool> pool_of(const std::byte* address, bool is_borrowed) {
    if (is_borrowed || pools_->own().contains(address)) return pools_->use_pool_at(address);
    return {pools_, &pools_->own()};
  }

  /// Whether the run comes from the GDS staging buffer on this GPU, and not from host memory.
  [[nodiscard]] bool is_staged(const Run& run) const {
    return is_load_ && !run.is_borrowed && !pools_->own().contains(run.from);
  }

  [[nodiscard]] bool goes_by_dma(const Run& run, const Used& used) const {
    return run.size_bytes >= dma_from_bytes || !has_kernel_ || used.entries == table_entries;
  }

  /// No copy may cross from one piece of the pool, or one allocation on the GPU, into the next.
  [[nodiscard]] std::size_t contiguous_bytes(const Run& run, const PinnedPool* pool) const {
    std::size_t size_bytes = run.size_bytes;
    if (pool != nullptr && pool->contains(host_side(run))) {
      const std::size_t offset = pool->offset_of(host_side(run));
      size_bytes = std::min(size_bytes, PinnedPool::piece_bytes - offset % PinnedPool::piece_bytes);
    }
    const std::byte* device = is_load_ ? run.to : run.from;
    if (const auto allocation = run.is_merged ? driver_->allocation_of(device) : std::nullopt) {
      size_bytes =
          std::min(size_bytes, allocation->second - reinterpret_cast<std::uintptr_t>(device));
    }
    return size_bytes;
  }

  void add_staged(const Run& run, Scratch& scratch, Used& used) {
    if (goes_by_dma(run, used)) {
      batch_.add(run);
    } else {
      scratch.table[used.entries++] = {reinterpret_cast<unsigned char*>(run.to),
                                       reinterpret_cast<const unsigned char*>(run.from),
                                       run.size_bytes};
    }
  }

  /// Requires a run within staging, or one piece of the pool.
  cudaError_t add(Run run, const PinnedPool* pool, Chunk& chunk, Scratch& scratch, Used& used) {
    if (is_staged(run)) {
      add_staged(run, scratch, used);
      return cudaSuccess;
    }
    const std::byte* host = host_side(run);
    const void* registered = scratch_;
    if (pool != nullptr && pool->is_pinned(host)) {
      registered = pool->piece_of(host);
    } else {
      KVACTOR_ASSERT(used.bounce_bytes + run.size_bytes <= scratch.bounce.size());
      std::byte* bounce = &scratch.bounce[used.bounce_bytes];
      used.bounce_bytes += run.size_bytes;
      if (is_load_) {
        std::memcpy(bounce, run.from, run.size_bytes);
        run.from = bounce;
      } else {
        chunk.unbounce.push_back({run.to, bounce, run.size_bytes});
        run.to = bounce;
      }
      host = bounce;
    }

    if (goes_by_dma(run, used)) {
      batch_.add(run);
      return cudaSuccess;
    }
    unsigned char* mapped = nullptr;
    const cudaError_t error = map(registered, host, mapped);
    scratch.table[used.entries++] = {
        is_load_ ? reinterpret_cast<unsigned char*>(run.to) : mapped,
        is_load_ ? mapped : reinterpret_cast<const unsigned char*>(run.from), run.size_bytes};
    return error;
  }

  /// Finds the device address of `host`, which is in the registration that starts at `registered`.
  cudaError_t map(const void* registered, const void* host, unsigned char*& mapped) {
    void*& base = mapped_[registered];
    if (base == nullptr) {
      const cudaError_t error = cudaHostGetDevicePointer(&base, const_cast<void*>(registered), 0);
      if (error != cudaSuccess) return error;
    }
    mapped = static_cast<unsigned char*>(base) +
             (static_cast<const char*>(host) - static_cast<const char*>(registered));
    return cudaSuccess;
  }

  cudaError_t launch(const Scratch& scratch, unsigned entries) {
    unsigned char* table = nullptr;
    const cudaError_t error = map(scratch_, scratch.table.data(), table);
    if (error != cudaSuccess) return error;
    std::array<void*, 2> arguments{&table, &entries};
    return cudaLaunchKernel(scatter_kernel(), dim3(scatter_blocks), dim3(scatter_block_threads),
                            arguments.data(), 0, stream_);
  }

  std::optional<Code> poll_stream() {
    if (stream_ == nullptr) return Code::ok;
    const Driver::Scope scope(*driver_, gpu_);
    return driver_->progress(scope.error() == cudaSuccess ? cudaStreamQuery(stream_)
                                                          : scope.error());
  }

  std::shared_ptr<Driver> driver_;
  std::shared_ptr<HostPools> pools_;
  int gpu_;
  bool is_load_;

  Code prepared_ = Code::cuda_stream_create_error;
  cudaStream_t stream_ = nullptr;
  /// False on a GPU that this build has no code for. Everything goes by DMA then.
  bool has_kernel_ = false;
  /// One for each chunk that can be queued.
  Scratch* scratch_ = nullptr;
  absl::flat_hash_map<const void*, void*> mapped_;
  DmaBatch batch_;
  std::array<Chunk, max_chunks> chunks_;
  std::size_t oldest_ = 0;
  std::size_t queued_ = 0;
};

}  // namespace

std::unique_ptr<core::GpuStream> make_copy_stream(std::shared_ptr<Driver> driver,
                                                  std::shared_ptr<HostPools> pools, int gpu,
                                                  core::Direction direction) {
  return std::make_unique<CopyStream>(std::move(driver), std::move(pools), gpu, direction);
}

}  // namespace kvactor::cuda
