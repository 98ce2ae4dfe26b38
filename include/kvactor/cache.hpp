#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kvactor/buffers.hpp"
#include "kvactor/events.hpp"
#include "kvactor/export.hpp"
#include "kvactor/key.hpp"
#include "kvactor/operation.hpp"
#include "kvactor/options.hpp"
#include "kvactor/report.hpp"
#include "kvactor/spec.hpp"

namespace kvactor {
namespace detail {
struct CacheState;
struct SessionState;
}  // namespace detail

/// The reservation of parts that `begin_write` has made. Copies of this handle share one session.
/// If the last copy is destroyed, or the session expires, before `finish_write`, the parts are free
/// for other writers again.
///
/// Thread-safe. No call blocks, and neither does the destructor.
class KVACTOR_API WriteSession {
 public:
  WriteSession() = default;
  WriteSession(std::shared_ptr<detail::SessionState> state, Report report) noexcept
      : state_(std::move(state)), report_(std::move(report)) {}

  /// For each key: `ok` if this session may write the block, or else the reason why not.
  [[nodiscard]] const Report& report() const noexcept { return report_; }

  /// A short string with which another process of the cluster can call `join_write`. Empty if this
  /// handle has no session.
  [[nodiscard]] std::string token() const noexcept;

 private:
  friend class Cache;

  std::shared_ptr<detail::SessionState> state_;
  Report report_;
};

/// The blocks of one model deployment. A cheap handle: copy it, and call it from any thread.
///
/// No call throws. No call blocks, except that the first to name a GPU or a stream waits for CUDA
/// to start. Each call copies its keys and options. Bad input changes nothing, and is reported
/// through the operation that the call returns. The memory that `Buffers` describes is not copied
/// in the call: it stays the caller's, and is in use until the operation completes.
class KVACTOR_API Cache {
 public:
  /// An empty handle: every operation fails with `invalid_argument`.
  Cache() = default;
  explicit Cache(std::shared_ptr<detail::CacheState> state) noexcept : state_(std::move(state)) {}

  /// The spec that was given to `Runtime::open`. The reference lives as long as this handle.
  [[nodiscard]] const CacheSpec& spec() const noexcept;

  /// A key for each whole block of `tokens`, the same in every process and for either token type.
  /// Put in `salt` whatever else the values depend on or must be kept apart by: tenant, adapter,
  /// images. It hashes on the caller's thread, and gives no keys if memory runs out.
  [[nodiscard]] std::vector<Key> keys(std::span<const std::int32_t> tokens,
                                      std::string_view salt = {}) const noexcept;
  [[nodiscard]] std::vector<Key> keys(std::span<const std::int64_t> tokens,
                                      std::string_view salt = {}) const noexcept;

  /// Finds the cached prefix, or what `query` asks for: `ok` or `miss` for each block. Skipped
  /// blocks count as present. It pins nothing, so a later load can still miss. A short match is
  /// usually answered inside this call, in microseconds.
  Operation<Report> match(std::span<const Key> keys, const Options& options = {}) const noexcept;
  Operation<Report> match(std::span<const Key> keys, Query query,
                          const Options& options = {}) const noexcept;

  /// Copies blocks into `buffers`. The result is `ok` if every block was loaded or skipped, and
  /// otherwise has the first failed block's code. A failed block's buffers hold unspecified bytes.
  Load load(std::span<const Key> keys, Buffers buffers, const Options& options = {}) const noexcept;

  /// Brings blocks from disks and other hosts into memory on this host, for a later load. Its codes
  /// are a load's. It takes at most half of the pool, and the blocks after that get `no_space`.
  Operation<Report> prefetch(std::span<const Key> keys, const Options& options = {}) const noexcept;

  /// Stores the blocks that the cache lacks, and reports `ok`, `already_stored` or `being_written`
  /// for each. Pass the request's whole chain of keys and skip those that matched, so that the
  /// eviction policy sees the whole request.
  Operation<Report> save(std::span<const Key> keys, Buffers buffers,
                         const Options& options = {}) const noexcept;

  /// Begins a save in three steps, with `write` and `finish_write`. Reserves the parts that the
  /// cache lacks, for at most `expiry`.
  Operation<WriteSession> begin_write(std::span<const Key> keys, Duration expiry,
                                      const Options& options = {}) const noexcept;
  /// Joins a session that any node has begun, in order to `write` some of its parts. Pass the same
  /// keys and groups as `begin_write` got. Only the handle from `begin_write` can finish the
  /// session or keep it open.
  Operation<WriteSession> join_write(std::string_view token, std::span<const Key> keys,
                                     const Options& options = {}) const noexcept;
  /// Copies parts of the session's blocks, in any number of calls. `buffers` has a block for each
  /// of the session's keys. Readers see nothing until `finish_write`.
  Operation<Report> write(const WriteSession& session, Buffers buffers,
                          const Options& options = {}) const noexcept;
  /// Publishes what completed writes have copied, except the blocks in `options.skip`, and frees
  /// the other reservations. So wait for the writes first. This call is never refused for lack of
  /// room.
  Operation<Report> finish_write(const WriteSession& session,
                                 const Options& options = {}) const noexcept;

  /// Reports the state of each part, and the nearest tier that has it. Unlike a match, this does
  /// not count as a use for eviction.
  Operation<Inspection> inspect(std::span<const Key> keys,
                                const Options& options = {}) const noexcept;

  /// Asks the pools that have these blocks to evict them after all others, for `duration`, which is
  /// positive and at most an hour. Reports `ok` for a block whose parts are all in pools, or else
  /// `miss`. It is a hint: a pool retains at most half of its room, and no save waits for it.
  Operation<Report> retain(std::span<const Key> keys, Duration duration,
                           const Options& options = {}) const noexcept;
  /// Ends the retention of these blocks by `options.retainer`, whichever node asked for it. The
  /// blocks stay until they are evicted. Its codes are those of `retain`.
  Operation<Report> release(std::span<const Key> keys, const Options& options = {}) const noexcept;

  /// Removes blocks, and reports `ok` or `miss` for each. Loads that have pinned them and writes
  /// that have reserved them get `voided`. After success the blocks are gone for good, from disks
  /// and other nodes too. If a node could not be reached, the code is `incomplete`.
  Operation<Report> remove(std::span<const Key> keys, const Options& options = {}) const noexcept;

  /// Drops every block, ends every write session, and voids the loads and saves in flight. If it
  /// succeeds, the blocks are gone for good. Like `remove`, it can be `incomplete`.
  Operation<Epoch> reset(const Options& options = {}) const noexcept;

  /// Completes when the blocks of all completed saves are durable on disk, except those that the
  /// pool evicted before they were written and those that the disk has evicted since. Without a
  /// disk tier it completes at once. A node without a pool waits for the disks of the other nodes.
  Operation<Flushed> flush(const Options& options = {}) const noexcept;

  /// Subscribes to the blocks of this cache that this node stores and loses from now on. A slow
  /// reader loses events, and never slows the cache.
  Result<Subscription> subscribe(const SubscribeOptions& options = {}) const noexcept;

 private:
  std::shared_ptr<detail::CacheState> state_;
};

}  // namespace kvactor
