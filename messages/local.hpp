#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "core/admission/keep_alive.hpp"
#include "core/copy/copy_job.hpp"
#include "core/model/part_descriptor.hpp"
#include "core/pool/grant.hpp"
#include "messages/messages.pb.h"

// Messages that hold pointers, or concern only this node. They never leave the process.

namespace kvactor::messages {

/// From an actor's timer, or from itself when it has more to do.
struct Tick {};

struct Leased {
  Code code = Code::ok;
  core::Grant grant{};
  /// After `Collect`: a code for each of the fetch's next items. The grant has those that are `ok`.
  std::vector<Code> fetched{};
  /// If they were asked for: the checksums of each item of the grant, where they are known.
  std::vector<core::Checksums> checksums{};
  /// With those: the origin of each item of the grant.
  std::vector<core::Origin> origins{};
};

/// Asks storage to lease the blocks that are in the pool, so that they stay while they are copied.
/// This has nothing to do with pinning memory for CUDA.
struct Pin {
  using Reply = Leased;

  pb::Context context;
  core::LeaseId lease = 0;
  core::CacheId cache = 0;
  std::uint64_t epoch = 0;
  std::vector<core::Item> items;
  bool with_checksums = false;
  /// False for an upload, of which the eviction policy does not hear.
  bool is_use = true;
};

/// A link has computed or checked these, one for each part under the lease.
struct KeepChecksums {
  core::LeaseId lease = 0;
  std::vector<core::Checksums> checksums;
};

/// The parts under this lease of a write are copies of parts with these origins, one for each. It
/// must reach storage before they are published.
struct KeepOrigins {
  core::LeaseId lease = 0;
  std::vector<core::Origin> origins;
};

struct Fetching {
  Code code = Code::ok;
  /// The blocks that `Collect` will deliver. If there are none, no fetch has begun.
  std::vector<core::Item> items{};
};

/// Has storage begin to read blocks from its disk into the pool. It takes on the blocks of which
/// each part is on the disk or in the pool already, and answers before anything has been read.
struct Fetch {
  using Reply = Fetching;

  pb::Context context;
  /// Names the fetch. A `Release` with this id ends it early.
  core::LeaseId fetch = 0;
  core::CacheId cache = 0;
  std::uint64_t epoch = 0;
  std::vector<core::Item> items;
  bool may_wait = true;
  /// The layers of each part of the cache, if `Collect` may deliver some layers before the others.
  std::vector<std::uint32_t> part_layers{};
};

/// Asks for the next blocks of a fetch, under `lease`. Answered when at least one is ready.
struct Collect {
  using Reply = Leased;

  pb::Context context;
  core::LeaseId fetch = 0;
  core::LeaseId lease = 0;
  bool with_checksums = false;
};

/// Asks storage for fresh slots, to write them.
struct Allocate {
  using Reply = Leased;

  pb::Context context;
  core::SlotRequest demand;
  bool may_wait = true;
};

/// To a node's donor: the pool is filling up, or there may be another node to adopt its parts.
struct Crowded {};

struct PickedMoves {
  /// Each with the identity of its cache.
  std::vector<std::pair<Key, core::Move>> moves;
};

/// These three are for the functions of `core::Overflow`.
struct PickMoves {
  using Reply = PickedMoves;

  std::size_t most = 0;
};

struct SettleMove {
  core::Move move;
  std::vector<Code> codes;
};

struct KeepParts {
  core::CacheId cache = 0;
  std::vector<core::Item> items;
};

/// Tells storage to end once its disk has caught up, or the timeout has passed.
struct Close {
  Duration timeout{};
};

/// Asks storage what is in use.
struct Measure {
  using Reply = core::PoolUsage;
};

/// To a copy stream.
struct Copy {
  std::shared_ptr<core::CopyJob> job;
};

/// An operation that may have been cancelled, or be past its deadline. Any thread may call it.
class Interruptible {
 public:
  virtual ~Interruptible() = default;

  /// `ok`, or why the operation should stop.
  [[nodiscard]] virtual Code interrupted() const = 0;
};

/// To a GPU's copy stream, which replies when the events have passed, or the operation should stop.
struct Await {
  using Reply = pb::Done;

  core::GpuEvents events;
  std::shared_ptr<const Interruptible> operation;
};

/// To a GPU's copy stream: do the set-up now that its first copy would otherwise wait for.
struct Prepare {
  using Reply = pb::Done;
};

/// To a transfer, from the lane that ended its job.
struct Copied {
  /// Which of the transfer's copies the job was for.
  std::uint64_t copy = 0;
  Code code = Code::ok;
};

/// To a transfer: its operation has been told to stop.
struct Stop {};

/// To a worker: let go of this on your thread, since its destructor may take long.
struct Discard {
  std::shared_ptr<void> object;
};

/// To a worker: run a caller's callback, or a front end's call that blocks. Only `StoreCall`
/// is a closure too.
struct BlockingCall {
  std::function<void()> function;
};

}  // namespace kvactor::messages
