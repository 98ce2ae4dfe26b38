#include "actors/store/survey.hpp"

#include <algorithm>

namespace kvactor::actors {
namespace {

using core::store::ObjectName;
using Standing = core::store::RemovalLog::Standing;

constexpr std::size_t max_manifests_in_flight = 8;
constexpr std::size_t objects_per_erasure = 32;
/// S3 lists so many names in each request. The pause between listings grows with their pages, so
/// that a large store costs no more requests than a small one.
constexpr std::size_t names_per_page = 1000;
constexpr Duration longest_listing_pause = std::chrono::minutes(10);
/// A trickle of saves makes many small objects, which every listing and every new node has to go
/// through. So their number is limited too: to the first, or for a large store by the second.
constexpr std::uint64_t least_object_limit = 100'000;
constexpr std::uint64_t bytes_per_allowed_object = 16_MiB;

}  // namespace

void StoreSurvey::open(const StoreCachePointer& cache) {
  note_objects(readings_[cache->about.identity] = {cache, listings_ + 1});
  next_listing_ = core::Time::min();
}

void StoreSurvey::note_objects(Reading& reading) {
  for (const auto& [name, size_bytes] : inventory_.objects()) {
    if (name.identity == reading.cache->about.identity) reading.unread.insert(name);
  }
}

void StoreSurvey::follow(StoreCache& cache, core::store::Position before, bool is_replaced) {
  Reading& reading = readings_.at(cache.about.identity);
  reading.unread.merge(reading.deferred);
  if (is_replaced) {
    cache.index = core::store::Index(cache.about.part_bytes.size());
    return note_objects(reading);
  }
  cache.index.follow(*cache.log, before);
  if (cache.log->floor() <= before.count) return;
  for (const auto& [name, size_bytes] : inventory_.objects()) {
    if (name.identity != cache.about.identity) continue;
    if (cache.log->standing_of(name.position) == Standing::dead) dead_.insert(name);
  }
}

bool StoreSurvey::has_indexed(const StoreCache& cache) const {
  const auto reading = readings_.find(cache.about.identity);
  return reading != readings_.end() && reading->second.has_indexed;
}

std::uint64_t StoreSurvey::limit_bytes() const {
  const std::uint64_t recorded = limit_for_names();
  return recorded != 0 ? recorded : state_.setup.size_bytes;
}

std::uint64_t StoreSurvey::limit_for_names() const {
  return state_.setup.is_size_given ? state_.setup.size_bytes / 2 * 2 : inventory_.size_limit();
}

std::uint64_t StoreSurvey::next_time_ms() {
  const auto now = std::chrono::floor<std::chrono::milliseconds>(state_.setup.wall_clock());
  if (!inventory_.objects().empty()) {
    last_time_ms_ = std::max(last_time_ms_, inventory_.objects().rbegin()->first.created_ms);
  }
  return last_time_ms_ = std::max(last_time_ms_ + 1,
                                  static_cast<std::uint64_t>(now.time_since_epoch().count()));
}

bool StoreSurvey::is_over_limit(std::uint64_t more_bytes, std::uint64_t less_bytes) const {
  return inventory_.size_bytes() != less_bytes &&
         inventory_.size_bytes() - less_bytes + state_.markers_bytes + more_bytes > limit_bytes();
}

bool StoreSurvey::ask_for_room(std::uint64_t size_bytes) {
  const bool has_room = listed_ != 0 && !is_over_limit(size_bytes, 0);
  wanted_bytes_ = has_room ? 0 : size_bytes;
  return has_room;
}

void StoreSurvey::written(StoreCache& cache, const core::store::ObjectPointer& object,
                          std::uint64_t size_bytes) {
  inventory_.add(object->name, size_bytes);
  if (!cache.is_closed) index(readings_.at(cache.about.identity), object);
}

void StoreSurvey::lost(const ObjectName& name) {
  inventory_.erase(name);
  dead_.erase(name);
  const auto reading = readings_.find(name.identity);
  if (reading == readings_.end()) return;
  reading->second.unread.erase(name);
  reading->second.deferred.erase(name);
  reading->second.cache->index.erase(name);
}

void StoreSurvey::advance() {
  state_.counters().store_used_bytes.set(inventory_.size_bytes() + state_.markers_bytes);
  if (!state_.availability()) return;
  if (!is_listing_ && !state_.is_draining && state_.is_due(next_listing_)) list();
  for (auto& [identity, reading] : readings_) read_manifests(reading);
  if (!is_erasing_ && listed_ != 0 && state_.is_due(next_erasure_)) erase_objects();
}

void StoreSurvey::list() {
  is_listing_ = true;
  next_listing_ = core::Time::max();
  inventory_.begin_listing();
  state_.workers.run(
      [limit = state_.workers.limit(longest_listing_pause)](core::store::Bucket& bucket) {
        return list_objects(bucket, limit);
      },
      [this, number = ++listings_](Result<core::store::ObjectSizes>& objects) {
        is_listing_ = false;
        const auto pages = static_cast<Duration::rep>(objects->size() / names_per_page + 1);
        next_listing_ = std::min(next_listing_, state_.now() + std::min(pages * store_poll_pause,
                                                                        longest_listing_pause));
        state_.wake();
        if (!objects) return fail("list", objects);
        listed_ = number;
        status_ = {};
        const core::store::Inventory::Changes changes = inventory_.end_listing(std::move(*objects));
        for (const ObjectName& name : changes.gone) lost(name);
        for (auto& [identity, reading] : readings_) reading.unread.merge(reading.deferred);
        for (const ObjectName& name : changes.added) {
          const auto reading = readings_.find(name.identity);
          if (reading != readings_.end()) reading->second.unread.insert(name);
        }
      });
}

/// The newest come first, since those are the likeliest to be wanted.
void StoreSurvey::read_manifests(Reading& reading) {
  const StoreCachePointer cache = reading.cache;
  if (!cache->listed_at || state_.is_draining) return;
  while (!reading.unread.empty() && manifests_in_flight_ < max_manifests_in_flight) {
    const ObjectName name = reading.unread.extract(std::prev(reading.unread.end())).value();
    const Standing standing = cache->log->standing_of(name.position);
    if (standing == Standing::dead) dead_.insert(name);
    if (standing == Standing::unknown) reading.deferred.insert(name);
    if (standing != Standing::live || !cache->index.has_room_for(name)) continue;
    ++manifests_in_flight_;
    ++reading.in_flight;
    state_.workers.run(
        [name, size_bytes = inventory_.objects().at(name), parts = cache->about.part_bytes,
         limit = state_.workers.limit(store_request_timeout)](core::store::Bucket& bucket) {
          return read_manifest(bucket, name, size_bytes, parts, limit);
        },
        [this, cache, name](const Result<core::store::Manifest>& manifest) {
          --manifests_in_flight_;
          state_.wake();
          if (cache->is_closed) return;
          Reading& same = readings_.at(name.identity);
          --same.in_flight;
          if (!inventory_.objects().contains(name)) return;
          if (manifest.code() == Code::miss) return lost(name);
          if (!manifest) {
            same.deferred.insert(name);
            return (void)state_.explain("read from", manifest);
          }
          state_.report_damage(manifest->is_damaged ? 1 : 0);
          index(same, manifest->object);
        });
  }
  if (listed_ >= reading.first_listing && reading.unread.empty() && reading.in_flight == 0) {
    reading.has_indexed = true;
  }
}

/// The log may have changed while the object was being read or written.
void StoreSurvey::index(Reading& reading, const core::store::ObjectPointer& object) {
  StoreCache& cache = *reading.cache;
  switch (cache.log->standing_of(object->name.position)) {
    case Standing::live:
      return cache.index.add(object, *cache.log);
    case Standing::dead:
      return (void)dead_.insert(object->name);
    case Standing::unknown:
      return (void)reading.deferred.insert(object->name);
  }
}

/// Dead objects go first, and then the oldest.
void StoreSurvey::erase_objects() {
  std::vector<ObjectName> names;
  std::uint64_t freed_bytes = 0;
  for (const ObjectName& name : dead_) {
    if (names.size() == objects_per_erasure) break;
    names.push_back(name);
    freed_bytes += inventory_.objects().at(name);
  }
  for (const auto& [name, size_bytes] : inventory_.objects()) {
    const bool are_too_many =
        inventory_.objects().size() - names.size() >
        std::max(least_object_limit, limit_bytes() / bytes_per_allowed_object);
    if (names.size() == objects_per_erasure ||
        (!are_too_many && !is_over_limit(wanted_bytes_, freed_bytes)))
      break;
    if (dead_.contains(name)) continue;
    names.push_back(name);
    freed_bytes += size_bytes;
  }
  if (names.empty()) return;
  is_erasing_ = true;
  state_.workers.run(
      [names, limit = state_.workers.limit(store_request_timeout)](
          core::store::Bucket& bucket) -> Result<std::size_t> {
        for (std::size_t erased = 0; erased < names.size(); ++erased) {
          Status status = bucket.erase(core::store::blocks_folder, names[erased].text(), limit);
          if (!status) return {std::move(status), erased};
        }
        return names.size();
      },
      [this, names](const Result<std::size_t>& erased) {
        is_erasing_ = false;
        for (const ObjectName& name : std::span(names).first(*erased)) lost(name);
        state_.wake();
        if (erased) return;
        next_erasure_ = state_.now() + store_poll_pause;
        fail("make room in", erased);
      });
}

void StoreSurvey::fail(const char* action, const Status& why) {
  status_ = state_.explain(action, why);
  ++failures_;
}

}  // namespace kvactor::actors
