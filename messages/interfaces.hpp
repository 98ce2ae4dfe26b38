#pragma once

#include <cstdint>
#include <vector>

#include "core/disk/catalog.hpp"
#include "messages/direct.hpp"
#include "messages/disk.hpp"
#include "messages/local.hpp"
#include "messages/typed.hpp"

// What each actor can be sent, and what it answers. The compiler checks both sides.

namespace kvactor::messages {

using MetaLookupActor =
    caf::typed_actor<Answers<pb::Match>, Answers<pb::Inspect>, Answers<pb::Reserve>,
                     Answers<pb::Check>, Answers<pb::Unreserve>, Answers<pb::Commit>,
                     Answers<pb::Remove>, Answers<pb::Reset>, Answers<pb::Retain>,
                     Answers<pb::ApplyMarkers>, caf::reacts_to<pb::Evicted>>;

using SessionActor =
    caf::typed_actor<Answers<pb::Begin>, Answers<pb::Claim>, Answers<pb::Filled>,
                     Answers<pb::Finish>, caf::reacts_to<pb::Abort>, caf::reacts_to<pb::Outdated>,
                     caf::reacts_to<pb::Orphaned>, caf::reacts_to<Tick>>;

/// Introduces a cache to storage, before any other message names it.
struct AddCache {
  core::CacheId cache = 0;
  std::vector<std::uint64_t> part_bytes;
  Key identity;
  std::uint64_t epoch = 0;
  MetaLookupActor meta_lookup;
  std::vector<core::Written> on_disk;
  std::string spec_text{};
  std::uint64_t epoch_id = 0;
};

/// Is answered once the disk tier has opened its disks, or has waited long enough for them.
struct AwaitDisks {
  struct Reply {
    Status status{};
    /// For each folder of `disk.path`.
    std::vector<bool> are_in_use{};
  };
};

/// The cache has followed its cluster's removals up to this position, with every `Drop` and
/// `RaiseEpoch` sent before this. At 0, other nodes must not read it without asking.
struct Followed {
  core::CacheId cache = 0;
  std::uint64_t position = 0;
};

/// Has the disks note which of the store's markers the cache has applied. Their erasures are
/// durable.
struct NoteStorePosition {
  core::CacheId cache = 0;
  core::disk::Mark position;
};

/// The cache's own actors have ended. Answered when the pool has nothing of it.
struct RemoveCache {
  using Reply = pb::Done;

  core::CacheId cache = 0;
};

/// Asks what the disk holds of a cache that is not open.
struct ListHoldings {
  using Reply = core::disk::Holdings;

  Key identity;
};

/// Names the actor that storage tells when the pool is filling up.
struct WatchRoom {
  caf::typed_actor<caf::reacts_to<Crowded>> watcher;
};

using StorageActor = caf::typed_actor<
    caf::reacts_to<AddCache>, Answers<RemoveCache>, Answers<ListHoldings>, Answers<AwaitDisks>,
    Answers<Pin>, Answers<Fetch>, Answers<Collect>, Answers<Allocate>, Answers<pb::Publish>,
    caf::reacts_to<pb::Park>, caf::reacts_to<KeepChecksums>, caf::reacts_to<KeepOrigins>,
    Answers<pb::Release>, Answers<pb::Found>, Answers<pb::Protect>, Answers<pb::Served>,
    Answers<pb::Retain>, Answers<pb::Drop>, Answers<pb::RaiseEpoch>, Answers<pb::Flush>,
    caf::reacts_to<pb::Note>, caf::reacts_to<NoteStorePosition>, caf::reacts_to<Followed>,
    caf::reacts_to<IoFinished>, caf::reacts_to<FileTaskFinished>, caf::reacts_to<Close>,
    caf::reacts_to<StopSpilling>, Answers<Locate>, Answers<Confirm>, Answers<Measure>,
    caf::reacts_to<WatchRoom>, Answers<PickMoves>, caf::reacts_to<SettleMove>,
    caf::reacts_to<KeepParts>, caf::reacts_to<Tick>>;

using CopyStreamActor = caf::typed_actor<caf::reacts_to<Copy>, caf::reacts_to<Tick>>;

using GpuStreamActor =
    caf::typed_actor<caf::reacts_to<Copy>, caf::reacts_to<Tick>, Answers<Await>, Answers<Prepare>>;

using TransferActor = caf::typed_actor<caf::reacts_to<Copied>, caf::reacts_to<Stop>>;

/// A thread for work that may block: the completion actor, the unmapper, and a front end's workers.
using WorkerActor = caf::typed_actor<caf::reacts_to<BlockingCall>, caf::reacts_to<Discard>>;

/// What a front end runs once for a whole cluster, on the leader.
using ServiceActor = caf::typed_actor<Answers<pb::Serve>, caf::reacts_to<Tick>>;

/// The timer, the pools' pinner, and chores.
using TickingActor = caf::typed_actor<caf::reacts_to<Tick>>;

}  // namespace kvactor::messages
