#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "tests/cuda/stand_in/control.hpp"
#include "tests/cuda/stand_in/cufile.hpp"

// The state behind the stand-in's calls. All of it is under one mutex, which `api` takes.

namespace kvactor::test::stand_in {

struct Queue;

/// Reached once its queue has done this much work. With no queue, it always is.
struct Point {
  std::shared_ptr<Queue> queue;
  std::uint64_t count = 0;
};

struct Work {
  std::function<void()> run{};
  std::vector<Point> waits{};
  std::shared_ptr<const std::atomic<bool>> released{};
  bool is_event = false;
};

struct Capture {
  cudaStreamCaptureMode mode;
  std::thread::id thread;
  bool is_ruined = false;
};

/// A stream's work, which outlives its handle.
struct Queue : std::enable_shared_from_this<Queue> {
  enum class Kind : std::uint8_t { legacy, blocking, non_blocking };

  Queue(int on_gpu, Kind of_kind) : gpu(on_gpu), kind(of_kind) {}
  Point end() { return {shared_from_this(), done + work.size()}; }

  int gpu;
  Kind kind;
  std::deque<Work> work;
  std::uint64_t done = 0;
  std::optional<Capture> capture;
};

struct EventState {
  int gpu = 0;
  Point point{};
  bool is_blocking = false;
};

/// Addresses that only GPUs can use: device memory, or their view of registered host memory.
struct Mapping {
  std::size_t size_bytes = 0;
  /// Where the stand-in finds the bytes.
  std::byte* bytes = nullptr;
  /// Nothing for host memory.
  std::optional<int> gpu;
  bool is_read_only = false;
};

struct Registration {
  std::size_t size_bytes = 0;
  std::byte* mapped = nullptr;
  /// By `cudaHostAlloc`.
  bool is_allocated = false;
};

struct RegisteredFile {
  int descriptor = -1;
  ino_t inode = 0;
};

struct Machine {
  std::set<int> contexts;
  std::set<int> hung;
  cudaError_t fatal = cudaSuccess;
  bool takes_host_addresses = true;
  std::map<std::string, Fault> faults;
  std::map<std::string, std::size_t> calls;
  Counters counters;
  std::set<std::string> broken_rules;

  /// Handles are never reused, so that a stale one is always noticed.
  std::uintptr_t next_handle = 0x1000;
  std::vector<std::shared_ptr<Queue>> queues;
  std::map<cudaStream_t, Queue*> streams;
  std::map<int, Queue*> legacy_streams;
  std::map<std::pair<int, std::thread::id>, Queue*> thread_streams;
  std::map<cudaEvent_t, EventState> events;

  std::map<const std::byte*, Mapping> mappings;
  std::map<const std::byte*, Registration> registrations;
  std::function<void()> on_register;

  CuFileLibrary cufile;
  bool is_cufile_open = false;
  std::map<void*, RegisteredFile> cufile_handles;
  std::set<const void*> cufile_buffers;
};

Machine& machine();
std::mutex& machine_mutex();
std::condition_variable& registrations_changed();

enum class Needs : std::uint8_t {
  driver,
  /// Starts GPU 0 on a thread that has no current one.
  context,
  /// The same, and it is among the calls that are unsafe during a capture.
  no_capture,
};

/// Counts a call, and says what keeps it from running.
cudaError_t admit(const char* call, Needs needs);

template <class Body>
cudaError_t api(const char* call, Needs needs, Body body) {
  const std::lock_guard lock(machine_mutex());
  const cudaError_t error = admit(call, needs);
  return error == cudaSuccess ? body() : error;
}

/// Notes a broken rule, and returns `error`.
cudaError_t broke(const std::string& rule, cudaError_t error = cudaErrorInvalidValue);

/// Null for a handle that is not a stream's.
Queue* queue_of(cudaStream_t stream);
cudaError_t submit(cudaStream_t stream, Work work);
/// Runs just what the point depends on. False if something holds that up.
bool reach(const Point& point);
cudaError_t synchronize(cudaStream_t stream);
void run_all();

/// Null unless all of it lies in one allocation of this GPU, or in one mapped registration.
std::byte* seen_by_kernel(const void* address, std::size_t size_bytes, int gpu);

/// The entry of a map of address ranges that contains `address`, or null.
template <class Ranges>
auto* range_at(Ranges& ranges, const void* address) {
  const auto* byte = static_cast<const std::byte*>(address);
  const auto next = ranges.upper_bound(byte);
  auto* found = next == ranges.begin() ? nullptr : &*std::prev(next);
  return found != nullptr && byte < found->first + found->second.size_bytes ? found : nullptr;
}

}  // namespace kvactor::test::stand_in
