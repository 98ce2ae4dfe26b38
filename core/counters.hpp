#pragma once

#include <atomic>
#include <cstdint>

namespace kvactor::core {

/// A number that actors change and any thread reads.
class Counter {
 public:
  void add(std::uint64_t amount) { value_.fetch_add(amount, std::memory_order_relaxed); }
  void set(std::uint64_t value) { value_.store(value, std::memory_order_relaxed); }
  [[nodiscard]] std::uint64_t get() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> value_{0};
};

/// What is behind a node's `Statistics`, which says what each one means.
struct Counters {
  Counter memory_hits;
  Counter disk_hits;
  Counter peer_hits;

  Counter disk_used_bytes;
  Counter disk_read_bytes;
  Counter gds_read_bytes;
  Counter disk_written_bytes;
  Counter spills_waiting;
  Counter spills_written;
  Counter spills_dropped;
  Counter spills_failed;
  Counter checksum_failures;
  Counter disk_errors;
  std::atomic<bool> uses_io_uring{false};
  std::atomic<bool> uses_direct_io{false};

  std::atomic<bool> is_leader{false};
  std::atomic<bool> has_leader{false};
  Counter nodes;
  Counter mapped_bytes;
  Counter received_bytes;
  Counter sent_bytes;
  Counter damaged_parcels;
};

}  // namespace kvactor::core
