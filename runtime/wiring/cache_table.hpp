#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "actors/transfer/route.hpp"
#include "core/disk/catalog.hpp"
#include "core/observe/event_feed.hpp"
#include "runtime/operation/gate.hpp"

namespace kvactor::detail {

/// The caches that are open on a node. Any thread may call it.
///
/// In a cluster, the leader has the nodes close a cache that no caller uses when there are too
/// many. Its blocks then leave the pool. Those on the disk stay, and are found if it is opened
/// again.
class CacheTable {
 public:
  /// The actors of a cache, and what they share with callers.
  struct Cache {
    actors::Route route;
    std::shared_ptr<std::atomic<std::uint64_t>> epoch;
    std::shared_ptr<core::EventFeed> events;
  };
  using Make = std::function<Cache(core::CacheId, core::disk::Holdings&)>;

  struct Request {
    Key identity;
    std::vector<std::uint64_t> part_bytes;
    std::string spec_text;
    /// False if the cache is opened because the leader has offered it.
    bool is_for_caller = true;
    /// Whether the pool and the disk are large enough for its blocks.
    Status room;
    /// Starts its actors.
    Make make;
  };

  struct Opened {
    Status status;
    /// Null after a failure. It stays valid for as long as `use` is held.
    const Cache* cache = nullptr;
    /// For a caller: the cache is not closed while any copy of this exists.
    std::shared_ptr<void> use{};
    /// After a failure: the disk has blocks of the cache, which a removal cannot reach.
    bool has_blocks = false;
  };

  /// `holdings` is what the disk had at the start, if there is one. With `must_ask` that is not
  /// known, and storage is asked about each cache.
  CacheTable(messages::StorageActor storage, std::shared_ptr<core::Counters> counters,
             std::optional<std::map<Key, core::disk::Holdings>> holdings, bool must_ask);

  /// Gives nothing if it must wait for storage first. Then `retry` is called later, on any thread.
  std::optional<Opened> open(const Request& request, const core::KeepAlive& keep_alive,
                             std::function<void()> retry);
  /// Requires a cluster. It does nothing if a caller uses the cache.
  void close(const Key& identity, const core::KeepAlive& keep_alive);

  std::vector<core::CacheId> ids();
  /// Nothing unless the cache is open.
  std::optional<actors::Route> route_of(const Key& identity);
  /// Ends every subscription, now and from now on.
  void end_subscriptions();
  /// Tells the caches' actors to end. Requires that no `KeepAlive` is left.
  void stop();

 private:
  struct Entry {
    Cache cache;
    std::weak_ptr<void> use{};
    /// Whether the cluster was last told that the cache is in use.
    bool is_used = false;
  };

  Opened add(const Request& request);
  [[nodiscard]] Status check_count(bool is_for_caller) const;
  Opened use(Entry& entry, bool is_for_caller);
  void report_unused();
  void list_holdings(const Key& identity, const core::KeepAlive& keep_alive);
  /// Ends the wait for storage, and has `note` record its result first.
  void settle(const Key& identity, const std::function<void()>& note);

  messages::StorageActor storage_;
  const std::shared_ptr<core::Counters> counters_;
  const bool has_disk_;

  std::mutex mutex_;
  /// These three are by the digest of the cache's identity.
  std::map<Key, Entry> open_;
  /// What the disk has of caches that are not open. With `must_ask_`, which closing any sets,
  /// storage is asked about one that is missing here.
  std::map<Key, core::disk::Holdings> holdings_;
  /// The caches that are being closed or listed, and the `retry` of each call that waits for that.
  std::map<Key, std::vector<std::function<void()>>> unsettled_;
  std::size_t next_id_ = 0;
  std::deque<core::CacheId> free_ids_;
  bool must_ask_;
  bool are_subscriptions_over_ = false;
};

}  // namespace kvactor::detail
