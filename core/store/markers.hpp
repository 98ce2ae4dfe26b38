#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "core/store/bucket.hpp"
#include "core/store/removal_log.hpp"

// Reading and writing the logs of removals. These calls block.
//
// A marker is made under the next number, on the condition that the name is free. That gives all
// clusters one order of removals without a lock or a clock.

namespace kvactor::core::store {

using LogPointer = std::shared_ptr<const RemovalLog>;

/// What a node knows of one cache's log.
struct KnownLog {
  LogPointer log = std::make_shared<RemovalLog>();
  /// The position that its cluster had come to before the reading.
  Position heard{};
  /// Has the last known marker read again, since the log may have been deleted and begun anew, and
  /// has a second listing confirm the first.
  bool is_in_doubt = false;
  /// Set by a reading: whether `log` does not continue the one that was given.
  bool is_replaced = false;
  /// Set by a reading: the log's objects, and the number of its newest summary or 0.
  std::vector<MarkerName> listed{};
  std::uint64_t summarised = 0;
};

/// By the cache's identity.
using KnownLogs = std::map<Key, KnownLog>;

/// Fails unless the bucket refuses to make an object twice, on which the order of markers rests.
Status check_conditional_writes(Bucket& bucket, const Limit& limit);

/// Brings the logs up to date, with one listing if none has changed or is in doubt. Returns the
/// room that the markers of all caches take. After a failure the logs are as they were.
Result<std::uint64_t> read_logs(Bucket& bucket, KnownLogs& logs, const Limit& limit);

/// Adds a marker for these items to one of the logs, or with no items for a reset, and then does
/// what `read_logs` does. `random_id` must be new for each call.
Result<std::uint64_t> append_marker(Bucket& bucket, KnownLogs& logs, const Key& identity,
                                    std::vector<Item> items, std::uint64_t random_id,
                                    const Limit& limit);

/// Whether a log that has just been read has so many objects that they should be summarised.
bool needs_compaction(const KnownLog& known);
/// Writes a summary of all but the newest markers, and erases the objects that it replaces.
Status compact(Bucket& bucket, const Key& identity, const KnownLog& known, const Limit& limit);

}  // namespace kvactor::core::store
