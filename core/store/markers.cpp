#include "core/store/markers.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <utility>

namespace kvactor::core::store {
namespace {

/// A compaction leaves so many markers, so that a listing which overlaps it still has the newest.
constexpr std::uint64_t kept_markers = 32;
constexpr std::size_t most_log_objects = 3 * kept_markers;
/// A summary of the longest log is about half of this.
constexpr std::uint64_t max_marker_bytes = 24_MiB;
constexpr int reading_attempts = 8;
constexpr int writing_attempts = 64;
/// The id of a log of which no marker can be read.
constexpr std::uint64_t unreadable_log = 1;

/// The objects of one log: the size of each, by its number.
struct LogListing {
  std::map<std::uint64_t, std::uint64_t> markers;
  std::map<std::uint64_t, std::uint64_t> summaries;

  [[nodiscard]] std::uint64_t summarised() const {
    return summaries.empty() ? 0 : summaries.rbegin()->first;
  }
  [[nodiscard]] std::uint64_t last() const {
    return std::max(summarised(), markers.empty() ? 0 : markers.rbegin()->first);
  }
};

struct MarkersListing {
  std::map<Key, LogListing> logs;
  std::uint64_t size_bytes = 0;
};

Result<MarkersListing> list_markers(Bucket& bucket, const Limit& limit) {
  const Result<std::vector<Listed>> objects = bucket.list(markers_folder, limit);
  if (!objects) return objects.status();
  MarkersListing listing;
  for (const Listed& object : *objects) {
    const std::optional<MarkerName> name = MarkerName::parse(object.name);
    if (!name) continue;
    LogListing& log = listing.logs[name->identity];
    (name->is_summary ? log.summaries : log.markers)[name->number] = object.size_bytes;
    listing.size_bytes += object.size_bytes;
  }
  return listing;
}

Status create_text(Bucket& bucket, const char* folder, const std::string& name,
                   std::string_view text, const Limit& limit) {
  return bucket.create(folder, name, std::array{std::as_bytes(std::span(text))}, limit);
}

/// Reads the objects that one log has gained, according to one listing.
class LogReading {
 public:
  LogReading(Bucket& bucket, const Key& identity, LogListing listing, const Limit& limit)
      : bucket_(bucket), identity_(identity), listing_(std::move(listing)), limit_(limit) {}

  /// Fails with `miss` if the listing is out of date.
  Status update(KnownLog& known) {
    const Position end = known.log->end();
    const std::uint64_t last = listing_.last();
    if (last == end.count && (last == 0 || !known.is_in_doubt)) return check_heard(known);
    // The newest object that is whole says which log this is.
    std::uint64_t id = last == 0 ? 0 : unreadable_log;
    for (const MarkerName& name : newest_first()) {
      const Result<std::optional<Marker>> marker = read(name);
      if (!marker) return marker.status();
      if (!*marker) continue;
      id = (*marker)->position.id;
      break;
    }
    if (last == end.count && id == end.id) return check_heard(known);

    // Markers that this node has seen still hold if the listing lacks them.
    const bool is_same_log = id == end.id || end.count == 0;
    RemovalLog log = is_same_log ? *known.log : RemovalLog();
    if (Status status = extend(log, id); !status) return status;
    known.is_replaced = known.is_replaced || !is_same_log;
    known.log = std::make_shared<RemovalLog>(std::move(log));
    has_changed_ = true;
    return check_heard(known);
  }

  /// Whether the result rests on a second listing, which `agrees_with` must accept.
  [[nodiscard]] bool has_changed() const { return has_changed_; }

  /// A listing that overlaps a compaction may lack markers. The number of an erased marker can also
  /// be taken again, by a writer that is far behind. Both show in a later listing.
  [[nodiscard]] bool agrees_with(const LogListing& later) const {
    const auto is_new_below_last = [this](const auto& each) {
      return each.first > listing_.summarised() && each.first < listing_.last() &&
             !listing_.markers.contains(each.first);
    };
    return later.summarised() == listing_.summarised() &&
           std::ranges::none_of(later.markers, is_new_below_last) &&
           (listing_.last() != 0 || later.last() == 0);
  }

  /// Without the markers that a summary has replaced, unless `with_replaced`.
  [[nodiscard]] std::vector<MarkerName> newest_first(bool with_replaced = false) const {
    std::vector<MarkerName> names;
    for (const auto& [number, size] : listing_.summaries) {
      if (with_replaced || number == listing_.summarised())
        names.push_back({identity_, number, true});
    }
    for (const auto& [number, size] : listing_.markers) {
      if (with_replaced || number > listing_.summarised()) names.push_back({identity_, number});
    }
    std::ranges::reverse(names);
    return names;
  }
  [[nodiscard]] std::uint64_t summarised() const { return listing_.summarised(); }

 private:
  Status extend(RemovalLog& log, std::uint64_t id) {
    std::vector<MarkerName> names = newest_first();
    std::ranges::reverse(names);
    for (const MarkerName& name : names) {
      if (name.number <= log.end().count) continue;
      const Result<std::optional<Marker>> marker = read(name);
      if (!marker) return marker.status();
      if (!*marker || (*marker)->position.id != id) {
        log.skip_to({name.number, id});
        continue;
      }
      if (!name.is_summary && name.number != log.end().count + 1)
        log.skip_to({name.number - 1, id});
      log.add(**marker);
    }
    return {};
  }

  /// If the cluster has applied markers that the log lacks, someone has deleted them. A summary
  /// that removes everything takes their place, so that no writer takes their numbers again.
  Status check_heard(const KnownLog& known) {
    const std::uint64_t number = known.log->count_at(known.heard);
    if (number <= known.log->end().count) return {};
    const Status status =
        create_text(bucket_, markers_folder, MarkerName{identity_, number, true}.text(),
                    Marker{identity_, known.heard, number}.encode(), limit_);
    return status || status.code() == Code::already_stored ? Status(Code::miss, {}) : status;
  }

  /// Gives nothing for an object that is damaged.
  Result<std::optional<Marker>> read(const MarkerName& name) {
    const auto [kept, is_new] = read_.try_emplace({name.number, name.is_summary});
    if (!is_new) return kept->second;
    const std::uint64_t size_bytes =
        (name.is_summary ? listing_.summaries : listing_.markers).at(name.number);
    if (size_bytes == 0 || size_bytes > max_marker_bytes) return kept->second;
    std::string bytes(size_bytes, '\0');
    // Damage costs the whole cache, so a second reading has to confirm it.
    for (int attempt = 0; attempt < 2 && !kept->second; ++attempt) {
      const Status status = bucket_.read(
          markers_folder, name.text(), 0,
          std::array<std::span<std::byte>, 1>{std::as_writable_bytes(std::span(bytes))}, limit_);
      if (status) kept->second = Marker::decode(bytes, name);
      if (!status && status.code() != Code::checksum_mismatch) return status;
    }
    return kept->second;
  }

  Bucket& bucket_;
  const Key identity_;
  const LogListing listing_;
  const Limit& limit_;
  std::map<std::pair<std::uint64_t, bool>, std::optional<Marker>> read_;
  bool has_changed_ = false;
};

/// Fails with `miss` if the objects have changed under it.
Result<std::uint64_t> try_to_read_logs(Bucket& bucket, KnownLogs& logs, const Limit& limit) {
  Result<MarkersListing> listing = list_markers(bucket, limit);
  if (!listing) return listing.status();
  std::map<Key, LogReading> changed;
  for (auto& [identity, known] : logs) {
    LogReading reading(bucket, identity, std::move(listing->logs[identity]), limit);
    if (Status status = reading.update(known); !status) return status;
    // If a whole compaction overlaps a listing, that may show nothing new, or nothing at all.
    const bool was_in_doubt = std::exchange(known.is_in_doubt, false);
    known.listed = reading.newest_first(true);
    known.summarised = reading.summarised();
    if (reading.has_changed() || was_in_doubt) changed.emplace(identity, std::move(reading));
  }
  if (changed.empty()) return listing->size_bytes;

  listing = list_markers(bucket, limit);
  if (!listing) return listing.status();
  for (const auto& [identity, reading] : changed) {
    if (!reading.agrees_with(listing->logs[identity])) return Status(Code::miss, {});
  }
  return listing->size_bytes;
}

/// Whether the marker of that name has exactly these bytes.
Result<bool> has_bytes(Bucket& bucket, const MarkerName& name, const std::string& wanted,
                       const Limit& limit) {
  std::string found(wanted.size(), '\0');
  const Status status = bucket.read(
      markers_folder, name.text(), 0,
      std::array<std::span<std::byte>, 1>{std::as_writable_bytes(std::span(found))}, limit);
  if (status || status.code() == Code::miss || status.code() == Code::checksum_mismatch) {
    return status.ok() && found == wanted;
  }
  return status;
}

}  // namespace

Status check_conditional_writes(Bucket& bucket, const Limit& limit) {
  for (int attempt = 0; attempt < 2; ++attempt) {
    Status status = create_text(bucket, root_folder, "in-use", "kvactor\n", limit);
    if (status.code() == Code::already_stored) return {};
    if (!status) return status;
  }
  return {Code::invalid_config,
          "it writes over an object in spite of If-None-Match, so removals could be lost there; "
          "use a server that has conditional writes"};
}

Result<std::uint64_t> read_logs(Bucket& bucket, KnownLogs& logs, const Limit& limit) {
  for (int attempt = 0; attempt < reading_attempts; ++attempt) {
    KnownLogs updated = logs;
    Result<std::uint64_t> size_bytes = try_to_read_logs(bucket, updated, limit);
    if (size_bytes.code() == Code::miss) continue;
    if (size_bytes) logs = std::move(updated);
    return size_bytes;
  }
  return Status(Code::unreachable, "its markers keep changing while they are read");
}

Result<std::uint64_t> append_marker(Bucket& bucket, KnownLogs& logs, const Key& identity,
                                    std::vector<Item> items, std::uint64_t random_id,
                                    const Limit& limit) {
  const auto removed = std::make_shared<const std::vector<Item>>(std::move(items));
  // The next number by an older listing may be free only because someone has deleted its marker.
  // A new marker there would hide the gap, and those who are past it would never read that one.
  Result<std::uint64_t> size_bytes = read_logs(bucket, logs, limit);
  for (int attempt = 0; size_bytes && attempt < writing_attempts; ++attempt) {
    const Position end = logs.at(identity).log->end();
    const MarkerName name{identity, end.count + 1};
    Marker marker{identity, {name.number, end.count == 0 ? random_id : end.id}, 0, random_id};
    if (removed->empty()) {
      marker.floor = name.number;
    } else {
      marker.removals = {{name.number, removed}};
    }
    const std::string bytes = marker.encode();
    const Status status = create_text(bucket, markers_folder, name.text(), bytes, limit);
    if (!status && status.code() != Code::already_stored) return status;
    const Result<bool> is_own = status ? Result<bool>(true) : has_bytes(bucket, name, bytes, limit);
    if (!is_own) return is_own.status();

    size_bytes = read_logs(bucket, logs, limit);
    // Below a summary, the number may have been free only because its marker was erased.
    const KnownLog& known = logs.at(identity);
    if (size_bytes && *is_own && known.summarised < name.number) {
      if (known.log->reaches(marker.position)) return size_bytes;
      return Status(Code::unreachable, "its listing lacks the marker that was just written");
    }
  }
  if (!size_bytes) return size_bytes;
  return Status(Code::unreachable, "other writers keep taking the next marker's number");
}

bool needs_compaction(const KnownLog& known) {
  return known.listed.size() > most_log_objects && known.log->end().count > kept_markers;
}

Status compact(Bucket& bucket, const Key& identity, const KnownLog& known, const Limit& limit) {
  const std::uint64_t number = std::max(known.log->end().count - kept_markers, known.summarised);
  Status status = create_text(bucket, markers_folder, MarkerName{identity, number, true}.text(),
                              known.log->summary(identity, number).encode(), limit);
  if (!status && status.code() != Code::already_stored) return status;
  for (const MarkerName& name : known.listed) {
    if (name.number > number || (name.is_summary && name.number == number)) continue;
    if (Status erased = bucket.erase(markers_folder, name.text(), limit); !erased) return erased;
  }
  return {};
}

}  // namespace kvactor::core::store
