#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "kvactor/labels.hpp"
#include "tests/soak/settings.hpp"

// The memory that the supervisor shares with the nodes. It has no lock, since a node can be killed
// or frozen at any instruction, and its counts outlast the processes.

namespace kvactor::soak {

using Count = std::atomic<std::uint64_t>;
static_assert(Count::is_always_lock_free);

inline constexpr std::size_t node_count = 8;
inline constexpr std::size_t kind_count = static_cast<std::size_t>(OperationKind::release) + 1;
inline constexpr std::size_t code_count = 256;

/// How a caller learns that its operation has completed.
enum class Style : std::uint8_t { wait, poll, layers, callback, coroutine, cancel, drop };
inline constexpr std::array style_names{"wait",      "poll",   "layers", "callback",
                                        "coroutine", "cancel", "drop"};

enum class Figure : std::uint8_t {
  checked_blocks,
  checked_bytes,
  memory_hits,
  disk_hits,
  peer_hits,
  neighbour_bytes,
  network_bytes,
  disk_written_bytes,
  stored_events,
  evicted_events,
  spans,
};
inline constexpr std::array figure_names{
    "checked_blocks", "checked_bytes",   "memory_hits",   "disk_hits",
    "peer_hits",      "neighbour_bytes", "network_bytes", "disk_written_bytes",
    "stored_events",  "evicted_events",  "spans"};

/// The copies in whose middle a node without a pool is frozen. A small load runs on its caller's
/// thread.
enum class Copy : std::uint8_t { save, small_load, large_load };
inline constexpr std::array copy_names{"save", "small_load", "large_load"};

/// The supervisor wants a `Trap`, a worker lays it, and then it holds a copy until the thaw.
enum class TrapStage : std::uint8_t { none, wanted, laid, holding };

/// The sign of life of one thread.
struct Pulse {
  Count beats;
  /// A string literal, which a fork has at the same address. Null for a thread that is not running.
  std::atomic<const char*> activity;

  void beat(const char* next) {
    activity = next;
    ++beats;
  }
};

struct NodeBoard {
  /// The workers', and last the main thread's.
  std::array<Pulse, max_workers + 1> pulses;
  std::atomic<bool> is_running;
  std::atomic<bool> must_stop;
  std::atomic<bool> leads;
  Count heap_bytes;
  /// Raised before a freeze and again before its end.
  Count freezes;
  /// The number of the last probe that it saved, and a bit for each node whose probe it has loaded.
  Count probe;
  Count probes_loaded;
  /// For each node, why the last load of its probe has failed. Each ends in a zero at all times.
  std::array<std::array<char, 256>, node_count> probe_failures;
  std::atomic<TrapStage> trap;
  std::atomic<Copy> trapped_copy;
  /// Its pool has been seen without a taken slot, since the draining began.
  std::atomic<bool> is_drained;
  /// Read only after the process has ended.
  std::array<char, 1024> violation;

  /// Does nothing unless the trap is at the stage `from`.
  void advance_trap(TrapStage from, TrapStage to) { trap.compare_exchange_strong(from, to); }
};

struct Board {
  std::array<NodeBoard, node_count> nodes;
  /// Of all workers. The keys in use move on with them.
  Count rounds;
  std::atomic<bool> are_faults_over;
  /// The workers rest, and the caches are reset.
  std::atomic<bool> is_draining;
  std::array<std::array<Count, code_count>, kind_count> calls;
  std::array<Count, style_names.size()> styles;
  std::array<Count, figure_names.size()> figures;
  /// The most that a wait has lasted past its deadline, in a process that was not frozen meanwhile.
  Count latest_us;

  void add(Figure figure, std::uint64_t count) {
    figures.at(static_cast<std::size_t>(figure)) += count;
  }
};

}  // namespace kvactor::soak
