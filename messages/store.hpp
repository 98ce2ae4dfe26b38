#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "core/store/names.hpp"
#include "messages/interfaces.hpp"

// The store actor's interface, and its messages that never leave the process.

namespace kvactor::messages {

/// Introduces a cache to the store actor, after storage has heard of it.
struct OpenInStore {
  core::CacheId cache = 0;
  Key identity;
  std::vector<std::uint64_t> part_bytes;
  std::string spec_text;
  std::shared_ptr<const std::atomic<std::uint64_t>> epoch;
  MetaLookupActor meta_lookup;
  /// What the node's disks have applied.
  core::store::Position position;
};

struct CloseInStore {
  core::CacheId cache = 0;
};

/// From a meta lookup actor: its cluster has applied the store's markers up to this position.
struct MarkersApplied {
  core::CacheId cache = 0;
  core::store::Position position;
  /// Whether storage has been sent every removal up to there. Another notice follows if not.
  bool is_complete = true;
  /// If there are any, they include all that the markers since the last notice name.
  std::vector<core::Item> removed{};
};

/// From a meta lookup actor: this node has these parts, and the store may lack them.
struct Upload {
  core::CacheId cache = 0;
  std::vector<core::Item> items;
  /// They were saved here just now. Otherwise they are copies, or a save has named them again.
  bool are_new = false;
};

/// Brings those of the items into the pool that the store has. It is answered by the deadline,
/// for each item with `ok` if that was read from the store, with `checksum_mismatch`,
/// or with `miss`. The asker then pins whatever the pool has.
struct Restore {
  using Reply = pb::Codes;

  pb::Context context;
  core::CacheId cache = 0;
  std::uint64_t epoch = 0;
  std::vector<core::Item> items;
  core::Time deadline;
  bool may_wait = true;
};

/// A load gives the store three quarters of the time that it has left when it first asks. The
/// blocks that have not arrived by then are misses, and the others can still be copied.
inline core::Time store_deadline(core::Time now, core::Time load_deadline) {
  return now + (load_deadline - now) / 4 * 3;
}

/// Answered with how the first requests to the store have ended, or after the timeout.
struct CheckStore {
  using Reply = pb::Done;

  Duration timeout{};
};

/// The node is shutting down. Whoever waits for the store gets `shut_down`. Answered when the
/// queued uploads are written, or after the timeout.
struct DrainStore {
  using Reply = pb::Done;

  Duration timeout{};
};

using StoreActor =
    caf::typed_actor<caf::reacts_to<OpenInStore>, caf::reacts_to<CloseInStore>,
                     caf::reacts_to<MarkersApplied>, caf::reacts_to<Upload>, Answers<Restore>,
                     Answers<pb::FindStored>, Answers<pb::WriteMarker>, Answers<pb::Flush>,
                     Answers<CheckStore>, Answers<DrainStore>, caf::reacts_to<Tick>>;

/// Work that blocks in calls to the bucket, or copies. Answered when it has run.
struct StoreCall {
  using Reply = pb::Done;

  std::function<void()> function;
};

using StoreIoActor = caf::typed_actor<Answers<StoreCall>>;

}  // namespace kvactor::messages
