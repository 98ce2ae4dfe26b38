#pragma once

#include <cstdint>

namespace kvactor {

/// What a runtime has done since it started. Later releases add fields.
struct Statistics {
  /// Blocks that were loaded, by where the load found them.
  struct Hits {
    std::uint64_t memory = 0;
    std::uint64_t disk = 0;
    std::uint64_t peer = 0;  ///< Another node had at least one of its parts.
    /// These two divide `peer` by the holder's tier. A block counts in `peer_disk` if another node
    /// has read at least one of its parts from disk for the load.
    std::uint64_t peer_memory = 0;
    std::uint64_t peer_disk = 0;
    /// This node or another has read at least one of its parts from the store for the load.
    std::uint64_t store = 0;
  };

  /// A spill is the writing of one part to disk. Every field is zero without a disk tier.
  struct Disk {
    std::uint64_t used_bytes = 0;  ///< The space that the tier's files take now.
    std::uint64_t read_bytes = 0;
    std::uint64_t gds_read_bytes = 0;  ///< The share of `read_bytes` that cuFile read into a GPU.
    std::uint64_t written_bytes = 0;
    std::uint64_t spills_waiting = 0;  ///< Queued or being written now.
    std::uint64_t spills_written = 0;
    std::uint64_t spills_failed = 0;   ///< The disk was full or broken. `flush` tries them again.
    std::uint64_t spills_dropped = 0;  ///< Left the pool before they were written.
    std::uint64_t checksum_failures = 0;
    std::uint64_t io_errors = 0;
    bool uses_io_uring = false;
    /// Known only once the tier has opened a file.
    bool uses_direct_io = false;
    std::uint32_t parts_found = 0;  ///< The parts of all caches that were on disk at start.
    /// A full disk has judged them not worth a write. `flush` still writes those in the pool.
    std::uint64_t spills_declined = 0;
    /// Copied out of a region that a full disk was about to drop. Part of the two counts of bytes.
    std::uint64_t parts_rewritten = 0;
    std::uint32_t disks_in_use = 0;  ///< The folders of `disk.path` that are not away.
  };

  /// Every field is zero without a cluster.
  struct Cluster {
    bool is_leader = false;
    bool has_leader = false;
    std::uint64_t nodes = 0;  ///< The last count that this node received, itself included.
    /// Copied out of or into the pools of other processes on this host.
    std::uint64_t mapped_bytes = 0;
    std::uint64_t received_bytes = 0;  ///< From other hosts.
    std::uint64_t sent_bytes = 0;
    std::uint64_t checksum_failures = 0;
  };

  /// Every field is zero without a pool.
  struct Memory {
    std::uint64_t retained_bytes = 0;  ///< The room that retained parts take in the pool now.
  };

  /// An upload is the writing of one part to the store. Every field is zero without `store.url`.
  struct Store {
    bool is_usable = false;        ///< The store answers, and this node knows its removals.
    std::uint64_t used_bytes = 0;  ///< All clusters' objects, as last listed.
    std::uint64_t parts = 0;       ///< The parts of open caches that this node knows to be there.
    std::uint64_t read_bytes = 0;
    std::uint64_t written_bytes = 0;
    std::uint64_t requests = 0;  ///< Reads, writes, deletions and listings, without their retries.
    std::uint64_t errors = 0;    ///< Requests that failed after their retries.
    std::uint64_t checksum_failures = 0;
    std::uint64_t uploads_waiting = 0;  ///< Queued or being written now.
    std::uint64_t uploads_written = 0;
    std::uint64_t uploads_failed = 0;   ///< The store refused or was away. They are tried again.
    std::uint64_t uploads_dropped = 0;  ///< Left this node before they were written.
  };

  Hits hits{};
  Disk disk{};
  Cluster cluster{};
  Memory memory{};
  Store store{};
};

}  // namespace kvactor
