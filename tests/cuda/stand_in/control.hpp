#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>

#include <cuda_runtime_api.h>

// A stand-in for the CUDA runtime, with three GPUs, as tests steer and watch it.
//
// It is as lazy as CUDA may be: queued work runs only when a query or a wait needs it, and a query
// that has to run anything answers "not ready". So a missing wait shows as wrong bytes every time.
// A call that breaks a rule of CUDA is noted, and fails the case when it ends.

namespace kvactor::test::stand_in {

inline constexpr int gpu_count = 3;
inline constexpr int always = 1 << 30;

struct Fault {
  cudaError_t error = cudaSuccess;
  /// Calls that succeed first.
  int after = 0;
  int times = 1;
};

struct Counters {
  std::size_t calls = 0;
  std::size_t dma_copies = 0;
  std::size_t kernel_entries = 0;
  /// The most events that were pending in one stream at a time.
  std::size_t most_events_queued = 0;
};

/// Makes the call of this name fail, with no other effect.
void inject(const std::string& call, Fault fault);
/// Drops all queued work. Every later call fails with this error.
void crash(cudaError_t error);
/// Nothing runs on a GPU that hangs.
void hang(int gpu);
void heal();
/// Runs all the work that can run, as real GPUs would in time.
void catch_up();

/// Makes the GPUs report that they cannot use the host's addresses of pinned memory.
void refuse_host_addresses();

/// Runs inside each `cudaHostRegister`, so it must not call the stand-in.
void on_register(std::function<void()> hook);

/// Makes two neighbouring allocations of one. Freeing the first frees both.
void split_allocation(const std::byte* address);

Counters& counters();
std::size_t calls_of(const std::string& call);
/// Of all that is pinned now by `cudaHostRegister`.
std::size_t registered_bytes();
/// For a runtime on real threads. Returns false if a minute passes first.
bool wait_until_registered(std::size_t size_bytes);
bool has_context(int gpu);
/// The calling thread's.
std::optional<int>& current_gpu();

}  // namespace kvactor::test::stand_in
