#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/observe/operation_counts.hpp"
#include "core/observe/span_log.hpp"
#include "kvactor/key.hpp"

namespace kvactor::core {

/// A node's counters, which its actors update and any thread may read. `Statistics` and the
/// metrics' help texts say what each means.
class Counters {
 public:
  struct NamedCache {
    Key identity;
    std::string model;
    std::shared_ptr<CacheCounts> counts;
  };

  /// Returns a cache's counters, and makes them on first use. They last until the cache is closed.
  CacheCounts& counts_of(const Key& identity, const std::string& model) {
    const std::lock_guard lock(mutex_);
    NamedCache& cache = named_caches_[identity];
    if (!cache.counts) cache = {identity, model, std::make_shared<CacheCounts>()};
    return *cache.counts;
  }
  void forget_counts_of(const Key& identity) {
    const std::lock_guard lock(mutex_);
    named_caches_.erase(identity);
  }
  std::vector<NamedCache> named_caches() {
    const std::lock_guard lock(mutex_);
    std::vector<NamedCache> all;
    all.reserve(named_caches_.size());
    for (const auto& [identity, cache] : named_caches_) all.push_back(cache);
    return all;
  }

  /// The peer hits that no holder has read from its disk. While a load is being counted, the
  /// difference is too low. Prometheus would take a fall for a restart, so the highest one is kept.
  std::uint64_t peer_memory_hits() {
    const std::lock_guard lock(mutex_);
    const std::uint64_t all = peer_hits.get();
    const std::uint64_t rest = all - std::min(all, peer_disk_hits.get());
    return peer_memory_hits_ = std::max(peer_memory_hits_, rest);
  }

  const std::shared_ptr<SpanLog> spans = std::make_shared<SpanLog>();
  /// Only the benchmark that measures the cost of counting turns this off.
  std::atomic<bool> counts_operations{true};
  std::array<Latencies, operation_kinds> latencies;
  Counter loaded_bytes;
  Counter saved_bytes;

  Counter caches;
  Counter pool_used_bytes;
  Counter pool_parts;
  Counter pool_evictions;
  Counter retained_bytes;
  Counter lost_parts;

  Counter memory_hits;
  Counter disk_hits;
  Counter peer_hits;
  /// The share of `peer_hits` that a holder has read from its disk. It is raised first.
  Counter peer_disk_hits;
  Counter store_hits;

  Counter disk_used_bytes;
  Counter parts_found;
  Counter disks_in_use;
  Counter disk_read_bytes;
  Counter gds_read_bytes;
  Counter disk_written_bytes;
  Counter spills_waiting;
  Counter spills_written;
  Counter spills_dropped;
  Counter spills_declined;
  Counter parts_rewritten;
  Counter spills_failed;
  Counter checksum_failures;
  Counter disk_errors;
  std::atomic<bool> uses_io_uring{false};
  std::atomic<bool> uses_direct_io{false};

  Counter store_used_bytes;
  Counter store_parts;
  Counter store_read_bytes;
  Counter store_written_bytes;
  Counter store_requests;
  Counter store_errors;
  Counter store_checksum_failures;
  Counter uploads_waiting;
  Counter uploads_written;
  Counter uploads_dropped;
  Counter uploads_failed;
  std::atomic<bool> is_store_usable{false};

  std::atomic<bool> is_in_cluster{false};
  std::atomic<bool> is_leader{false};
  std::atomic<bool> has_leader{false};
  Counter nodes;
  Counter moved_out_parts;
  Counter moved_in_parts;
  Counter mapped_bytes;
  Counter received_bytes;
  Counter sent_bytes;
  Counter damaged_transmissions;

 private:
  std::mutex mutex_;
  std::map<Key, NamedCache> named_caches_;
  std::uint64_t peer_memory_hits_ = 0;
};

}  // namespace kvactor::core
