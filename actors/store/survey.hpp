#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>

#include "actors/store/state.hpp"
#include "core/store/inventory.hpp"

namespace kvactor::actors {

/// Lists the store's objects, reads the manifests of the open caches into their indexes, and erases
/// the objects that are dead or that do not fit in `store.size`.
class StoreSurvey {
 public:
  explicit StoreSurvey(StoreState& state) : state_(state) {}

  void open(const StoreCachePointer& cache);
  void close(const StoreCache& cache) { readings_.erase(cache.about.identity); }
  /// See `StoreRemovals::Changed`.
  void follow(StoreCache& cache, core::store::Position before, bool is_replaced);
  /// Whether the cache's index has had every object that was there when the cache was opened.
  [[nodiscard]] bool has_indexed(const StoreCache& cache) const;

  /// How the last listing or erasure has ended, and how many have failed.
  [[nodiscard]] const Status& status() const { return status_; }
  [[nodiscard]] std::uint64_t failures() const { return failures_; }

  [[nodiscard]] std::uint64_t limit_bytes() const;
  /// What a new object's name says of that limit.
  [[nodiscard]] std::uint64_t limit_for_names() const;
  /// The time for a new object's name. It is later than any that this node knows, whatever the
  /// hosts' clocks say, so that a new copy of a damaged part wins and is not the first to be
  /// erased.
  std::uint64_t next_time_ms();
  /// Whether so many more bytes can be written now. If not, room is made for them.
  bool ask_for_room(std::uint64_t size_bytes);
  void written(StoreCache& cache, const core::store::ObjectPointer& object,
               std::uint64_t size_bytes);
  /// A read has found that the object is gone.
  void lost(const core::store::ObjectName& name);

  void advance();

 private:
  /// What is left to do for one cache's index.
  struct Reading {
    StoreCachePointer cache;
    /// The number of the first listing that began after the cache was opened.
    std::uint64_t first_listing = 0;
    std::set<core::store::ObjectName> unread{};
    /// Objects that wait for a later log, or whose reading has failed. The next listing retries
    /// them.
    std::set<core::store::ObjectName> deferred{};
    std::size_t in_flight = 0;
    bool has_indexed = false;
  };

  void list();
  void note_objects(Reading& reading);
  void read_manifests(Reading& reading);
  void index(Reading& reading, const core::store::ObjectPointer& object);
  void erase_objects();
  [[nodiscard]] bool is_over_limit(std::uint64_t more_bytes, std::uint64_t less_bytes) const;
  void fail(const char* action, const Status& why);

  StoreState& state_;
  core::store::Inventory inventory_;
  std::map<Key, Reading> readings_;
  std::size_t manifests_in_flight_ = 0;

  bool is_listing_ = false;
  /// The numbers of the last listing that has begun, and of the last that has succeeded.
  std::uint64_t listings_ = 0;
  std::uint64_t listed_ = 0;
  core::Time next_listing_ = core::Time::min();

  std::set<core::store::ObjectName> dead_;
  std::uint64_t last_time_ms_ = 0;
  std::uint64_t wanted_bytes_ = 0;
  bool is_erasing_ = false;
  core::Time next_erasure_ = core::Time::min();

  Status status_;
  std::uint64_t failures_ = 0;
};

}  // namespace kvactor::actors
