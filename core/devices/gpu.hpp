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
#include "core/devices/numa.hpp"
#include "core/pool/grant.hpp"
#include "kvactor/buffers.hpp"
#include "kvactor/result.hpp"
#include "kvactor/stream.hpp"

// What the runtime needs from GPUs. `cuda` implements it. No call here waits for a GPU to finish
// anything, but any call may wait for the driver, so the scheduler's threads must make none.

namespace kvactor::core {

/// How long to pause after pinning a piece of a pool, given how long that `took`, so that the
/// engine can use the driver.
Duration pause_after_pinning(Duration took);

/// When host memory is pinned for the GPUs, once one of them is in use.
enum class Pinning : std::uint8_t {
  /// Without waiting for a copy. This is for a pool that most copies use.
  ahead,
  /// From the first copy that uses it. Pinning faults memory in, and takes the driver's time.
  on_first_use,
};

/// A point in a GPU stream that has already been queued. Any thread may use it.
class GpuEvent {
 public:
  virtual ~GpuEvent() = default;

  /// Returns `nullopt` until the GPU has reached this point, or has failed.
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
    /// Marks the end of the chunk, if `code` is `ok`.
    std::shared_ptr<const GpuEvent> event;
  };

  virtual ~GpuStream() = default;

  /// Does the setup that may be slow the first time. Call it before taking a chunk, so that no
  /// buffer counts as in use meanwhile. If it fails, the next chunks report the failure too.
  virtual Code prepare() noexcept = 0;
  /// The largest size that the next chunk of this grant may have.
  virtual std::uint64_t chunk_bytes(const Grant& grant) noexcept = 0;
  /// Queues a chunk, which a profiler shows under `label`. Even after a failure some of its copies
  /// may be under way, so every chunk must be polled to its end.
  virtual Queued enqueue(std::span<const Run> runs, const char* label) noexcept = 0;
  /// Returns `nullopt` while the oldest chunk may still touch memory, and then its result, once.
  virtual std::optional<Code> poll() noexcept = 0;
};

/// Checks that addresses are on the devices that their segments name. Each call of the API makes
/// its own.
class AddressCheck {
 public:
  virtual ~AddressCheck() = default;

  virtual Status check(const void* address, Device claimed) = 0;
};

/// All the GPUs of a node. Thread-safe. The CUDA driver is not started until a call needs a GPU.
class Gpus {
 public:
  virtual ~Gpus() = default;

  /// Starts the driver if need be. Fails if there is no such GPU, or after a fatal error.
  virtual Status use(std::int16_t gpu) = 0;
  /// The GPU that the calling thread has made current.
  virtual Result<std::int16_t> current() = 0;
  /// The GPU that owns the memory at `address`. This starts no GPU that is not in use.
  virtual Result<std::int16_t> owner_of(const void* address) = 0;
  /// The NUMA node of a GPU for which `use` has succeeded, if the host has several.
  virtual std::optional<NumaNode> numa_node(std::int16_t gpu) = 0;

  /// Null until a GPU is in use.
  virtual std::unique_ptr<AddressCheck> address_check() = 0;

  /// Records events after the GPU work that the caller has queued so far. `gpus` must not be empty,
  /// and `use` must have succeeded for each.
  virtual Result<GpuEvents> mark(After after, std::span<const std::int16_t> gpus) = 0;

  virtual std::unique_ptr<GpuStream> open_stream(std::int16_t gpu, Direction direction) = 0;
  /// Makes readers that share one new staging buffer. A stream of this GPU can copy from that
  /// buffer as it does from the pool.
  virtual std::vector<std::unique_ptr<DirectReader>> open_direct_readers(
      std::int16_t gpu, const DirectSettings& settings) = 0;

  /// Registers a neighbour's pool. Use the returned pointer: its last owner unpins the pool, which
  /// may wait for the GPU.
  virtual std::shared_ptr<PoolMemory> add_neighbour(std::shared_ptr<PoolMemory> pool,
                                                    Pinning pinning) = 0;
  /// Pins the next piece of a pool. Returns false if there is none to pin.
  virtual bool pin_next() = 0;
  /// Sets a callback that is called, on any thread, whenever `pin_next` gets more to do.
  virtual void when_more_to_pin(std::function<void()> wake) = 0;
};

}  // namespace kvactor::core
