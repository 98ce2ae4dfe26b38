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

/// Parts that `begin_write` has reserved. Copies are the same session. If the last copy goes, or
/// the session expires, before `finish_write`, the parts are free for other writers again.
///
/// Any thread may call it. Nothing blocks, not even dropping it.
class KVACTOR_API WriteSession {
 public:
  WriteSession() = default;
  WriteSession(std::shared_ptr<detail::SessionState> state, Report report) noexcept
      : state_(std::move(state)), report_(std::move(report)) {}

  /// For each key: `ok` if the block is this session's to write, or why it is not.
  [[nodiscard]] const Report& report() const noexcept { return report_; }

  /// A short text by which another process of the cluster can `join_write`. Empty for no session.
  [[nodiscard]] std::string token() const noexcept;

 private:
  friend class Cache;

  std::shared_ptr<detail::SessionState> state_;
  Report report_;
};

/// The blocks of one model deployment. A cheap handle: copy it, and call it from any thread.
///
/// No call throws. None blocks, except that the first to name a GPU or a stream waits for CUDA to
/// start. Each copies its keys and options, and reports bad input through the operation that it
/// returns, having changed nothing. The memory that `Buffers` describes is not copied in the call:
/// it stays the caller's, and is in use until the operation completes.
class KVACTOR_API Cache {
 public:
  /// No cache: every operation fails with `invalid_argument`.
  Cache() = default;
  explicit Cache(std::shared_ptr<detail::CacheState> state) noexcept : state_(std::move(state)) {}

  /// As given to `Runtime::open`. The reference lives as long as this handle.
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

  /// Stores the blocks that nobody has: `ok`, `already_stored` or `being_written` for each. Give it
  /// the request's whole chain of keys and skip the ones that matched, so that eviction sees it.
  Operation<Report> save(std::span<const Key> keys, Buffers buffers,
                         const Options& options = {}) const noexcept;

  /// `save` in steps. First, reserves the parts that nobody has, for at most `expiry`.
  Operation<WriteSession> begin_write(std::span<const Key> keys, Duration expiry,
                                      const Options& options = {}) const noexcept;
  /// Takes part in a session that any node has begun, to `write` some of its parts. Give it the
  /// same keys and groups. Only the session's own handle can finish it or keep it open.
  Operation<WriteSession> join_write(std::string_view token, std::span<const Key> keys,
                                     const Options& options = {}) const noexcept;
  /// Copies parts of the session's blocks, in any number of calls; `buffers` has a block for each
  /// of its keys. Nothing is visible yet.
  Operation<Report> write(const WriteSession& session, Buffers buffers,
                          const Options& options = {}) const noexcept;
  /// Publishes what completed writes have copied, except `options.skip`, and frees the rest. So
  /// wait for the writes first. It is never refused for lack of room.
  Operation<Report> finish_write(const WriteSession& session,
                                 const Options& options = {}) const noexcept;

  /// The state of each part. Unlike a match, it does not count as a use.
  Operation<Inspection> inspect(std::span<const Key> keys,
                                const Options& options = {}) const noexcept;

  /// Drops blocks, `ok` or `miss` for each, and voids the loads that have pinned them and the
  /// writes that have reserved them. If it succeeds, they are gone for good, from disks and other
  /// nodes too. If a node could not be reached, the code is `incomplete`.
  Operation<Report> remove(std::span<const Key> keys, const Options& options = {}) const noexcept;

  /// Drops every block, ends every write session, and voids the loads and saves in flight. If it
  /// succeeds, the blocks are gone for good. Like `remove`, it can be `incomplete`.
  Operation<Epoch> reset(const Options& options = {}) const noexcept;

  /// Completes when the blocks of all completed saves are durable on disk, apart from those that
  /// the pool evicted before they were written, or the disk since. Without a disk tier that is at
  /// once. On a node without a pool, the disks are those of the other nodes.
  Operation<Flushed> flush(const Options& options = {}) const noexcept;

  /// Follows what this node stores and loses of the cache from now on. A slow reader slows nobody.
  Result<Subscription> subscribe(const SubscribeOptions& options = {}) const noexcept;

 private:
  std::shared_ptr<detail::CacheState> state_;
};

}  // namespace kvactor
