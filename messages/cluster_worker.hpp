#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/cluster/disk_list.hpp"
#include "core/cluster/history.hpp"
#include "core/cluster/node.hpp"
#include "messages/typed.hpp"

// What a node asks of its cluster worker: the calls that take too long for the scheduler.
//
// A request for the archive may never end, so it carries `Member::busy`.

namespace kvactor::messages {

struct UpdatedDisks {
  /// Not `ok` if the cluster's record could not be read or written.
  Status status{Code::shut_down, "the node is shutting down"};
  core::cluster::DiskList disks{};
  /// Why the disk was not forgotten.
  Status refusal{};
};

/// Merges `disks` with the cluster's record, and writes the result back. In between it forgets the
/// disk at a place, if one is given, or else adds the disks that are present.
struct UpdateDisks {
  using Reply = UpdatedDisks;

  std::shared_ptr<void> busy;
  core::cluster::DiskList disks;
  std::vector<core::cluster::Disk> present;
  std::optional<std::string> place_to_forget;
};

/// Writes the list to one of this node's own disks.
struct CopyDisks {
  std::shared_ptr<void> busy;
  std::size_t index = 0;
  core::cluster::DiskList disks;
};

/// See `Archive::update_pools`.
struct UpdatePools {
  using Reply = Result<std::vector<core::cluster::NodeId>>;

  std::shared_ptr<void> busy;
  std::vector<core::cluster::NodeId> pools;
  bool keeps_recorded = false;
  std::function<bool()> still_leads;
};

/// See `Archive::read_history`.
struct ReadHistory {
  using Reply = Result<core::cluster::History>;

  std::shared_ptr<void> busy;
  Key cache;
  std::size_t parts = 0;
};

/// See `Archive::write_history`.
struct WriteHistory {
  using Reply = Result<std::optional<core::cluster::History>>;

  std::shared_ptr<void> busy;
  Key cache;
  std::size_t parts = 0;
  std::shared_ptr<const core::cluster::History> history;
};

/// Its reply says that all earlier requests are done.
struct Barrier {
  using Reply = Status;
};

/// How an `OpenCache` has ended.
struct CacheOpened {
  Key identity;
  std::vector<std::uint64_t> part_bytes;
  std::string spec_text;
  /// Nothing if the cache was still closing, and it is now time to try again.
  std::optional<pb::OfferReply> verdict;
};

/// Opens a cache that the leader has offered. That may end on another thread, so `requester` gets
/// a notice in place of a reply.
struct OpenCache {
  Key identity;
  std::vector<std::uint64_t> part_bytes;
  std::string spec_text;
  caf::typed_actor<caf::reacts_to<CacheOpened>> requester;
};

/// Closes a cache that the leader has dismissed, unless a caller on this node uses it.
struct CloseCache {
  Key identity;
};

using ClusterWorkerActor =
    caf::typed_actor<Answers<UpdateDisks>, caf::reacts_to<CopyDisks>, Answers<UpdatePools>,
                     Answers<ReadHistory>, Answers<WriteHistory>, Answers<Barrier>,
                     caf::reacts_to<OpenCache>, caf::reacts_to<CloseCache>>;

}  // namespace kvactor::messages
