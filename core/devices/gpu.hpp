#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/admission/deadlines.hpp"
#include "core/devices/direct_read.hpp"
#include "core/devices/host.hpp"
#include "core/pool/grant.hpp"
#include "kvactor/buffers.hpp"
#include "kvactor/result.hpp"
#include "kvactor/stream.hpp"

// What the runtime needs from GPUs. `cuda` implements it. No call here waits for a GPU to finish
// anything, though any may wait for the driver, so the scheduler's threads make none.

namespace kvactor::core {

/// How long to leave the driver to the engine, after pinning a piece of a pool has taken this long.
Duration pause_after_pinning(Duration took);

/// A point in a GPU stream that has already been queued. Any thread may use it.
class GpuEvent {
 public:
  virtual ~GpuEvent() = default;

  /// Nothing until the GPU has got there, or has failed.
  [[nodiscard]] virtual std::optional<Code> poll() const = 0;
  /// Makes what the caller queues on its stream from now on wait for this point.
  virtual Status make_stream_wait(Stream stream) const = 0;
};

using GpuEvents = std::vector<std::shared_ptr<const GpuEvent>>;

/// Copies between the pool and one GPU in one direction, in order. One actor uses it.
class GpuStream {
 public:
  /// Queued work cannot be taken back, so there is only enough to keep the link busy.
  static constexpr std::size_t max_chunks = 4;

  struct Queued {
    Code code = Code::ok;
    /// Follows the chunk, if `code` is ok.
    std::shared_ptr<const GpuEvent> event;
  };

  virtual ~GpuStream() = default;

  /// Does what may take long the first time. It comes before any chunk is taken, so that meanwhile
  /// no buffer counts as in use. The next chunks report its failure too.
  virtual Code prepare() noexcept = 0;
  /// The most that the next chunk of this grant may have.
  virtual std::uint64_t chunk_bytes(const Grant& grant) noexcept = 0;
  /// Even after a failure some of it may be under way, so every chunk must be polled to its end.
  /// A profiler shows it under `label`.
  virtual Queued enqueue(std::span<const Run> runs, const char* label) noexcept = 0;
  /// Nothing while the oldest chunk may still touch memory; then its result, once.
  virtual std::optional<Code> poll() noexcept = 0;
};

/// Checks that addresses are where their segments say, for one call.
class AddressCheck {
 public:
  virtual ~AddressCheck() = default;

  virtual Status check(const void* address, Device claimed) = 0;
};

/// All the GPUs of a node. Any thread may call it. The driver is left alone until one is named.
class Gpus {
 public:
  virtual ~Gpus() = default;

  /// Starts the driver if need be. Fails if there is no such GPU, or after a fatal error.
  virtual Status use(std::int16_t gpu) = 0;
  /// The GPU that the calling thread has made current.
  virtual Result<std::int16_t> current() = 0;
  /// The GPU whose memory this is. It starts no GPU that is not in use.
  virtual Result<std::int16_t> owner_of(const void* address) = 0;

  /// Null until a GPU is in use.
  virtual std::unique_ptr<AddressCheck> address_check() = 0;

  /// Marks where the caller's work stands now. `gpus` are in use, and there is at least one.
  virtual Result<GpuEvents> mark(After after, std::span<const std::int16_t> gpus) = 0;

  virtual std::unique_ptr<GpuStream> open_stream(std::int16_t gpu, Direction direction) = 0;
  /// Readers that share new staging, which a stream of this GPU can then copy from as from the
  /// pool.
  virtual std::vector<std::unique_ptr<DirectReader>> open_direct_readers(
      std::int16_t gpu, const DirectSettings& settings) = 0;

  /// Lets a neighbour's pool be pinned, once a GPU loads from it. Use the pointer that is returned:
  /// its last owner unpins the pool, which may wait for the GPU.
  virtual std::shared_ptr<PoolMemory> add_neighbour(std::shared_ptr<PoolMemory> pool) = 0;
  /// Pins the next piece of a pool. Returns false if there is none to pin.
  virtual bool pin_next() = 0;
  /// Has `wake` called, on any thread, whenever `pin_next` gets more to do.
  virtual void when_more_to_pin(std::function<void()> wake) = 0;
};

}  // namespace kvactor::core
