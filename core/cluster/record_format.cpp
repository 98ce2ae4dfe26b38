#include "core/cluster/record_format.hpp"

#include <cstring>
#include <utility>

#include <fmt/format.h>

namespace kvactor::core::cluster {
namespace {

/// Every field of a record, apart from the text of a place.
using Word = std::uint64_t;

Word checksum_of(std::string_view bytes) {
  return disk::checksum(std::as_bytes(std::span(bytes)));
}

void put(std::string& bytes, std::initializer_list<Word> words) {
  bytes.append(reinterpret_cast<const char*>(words.begin()), words.size() * sizeof(Word));
}

std::string sealed(std::string bytes) {
  put(bytes, {checksum_of(bytes)});
  return bytes;
}

/// Reads fields from the front of a record. Fields past the record's end are 0, and so are all the
/// fields of a record whose checksum is wrong.
class FieldReader {
 public:
  explicit FieldReader(std::string_view record) : rest_(record) {
    const std::string_view fields = text(record.size() - sizeof(Word));
    is_sound_ = word() == checksum_of(fields) && is_sound_;
    rest_ = is_sound_ ? fields : std::string_view();
  }

  [[nodiscard]] bool is_sound() const { return is_sound_; }
  [[nodiscard]] bool has_more() const { return is_sound_ && !rest_.empty(); }

  std::string_view text(Word size) {
    is_sound_ = is_sound_ && size <= rest_.size();
    if (!is_sound_) return {};
    return std::exchange(rest_, rest_.substr(size)).substr(0, size);
  }

  Word word() {
    Word value = 0;
    const std::string_view bytes = text(sizeof value);
    if (is_sound_) std::memcpy(&value, bytes.data(), sizeof value);
    return value;
  }

 private:
  std::string_view rest_;
  bool is_sound_ = true;
};

}  // namespace

std::string history_record_name(const Key& cache) {
  return fmt::format("1.{:016x}{:016x}{}", cache.high, cache.low, history_record_suffix);
}

std::string encode(const DisksRecord& record) {
  std::string bytes;
  put(bytes, {record.own_id});
  for (const auto& [id, entry] : record.disks.entries) {
    put(bytes, {id, entry.version, entry.is_forgotten ? 1U : 0U, entry.place.size()});
    bytes += entry.place;
  }
  return sealed(std::move(bytes));
}

std::optional<DisksRecord> decode_disks(std::string_view bytes) {
  FieldReader fields(bytes);
  DisksRecord record{fields.word(), {}};
  while (fields.has_more()) {
    DiskList::Entry& entry = record.disks.entries[fields.word()];
    entry.version = fields.word();
    entry.is_forgotten = fields.word() != 0;
    entry.place = fields.text(fields.word());
  }
  if (!fields.is_sound()) return std::nullopt;
  return record;
}

std::string encode(const std::vector<NodeId>& pools) {
  std::string bytes;
  for (const NodeId node : pools) put(bytes, {node});
  return sealed(std::move(bytes));
}

std::optional<std::vector<NodeId>> decode_pools(std::string_view bytes) {
  FieldReader fields(bytes);
  std::vector<NodeId> pools;
  while (fields.has_more()) pools.push_back(fields.word());
  if (!fields.is_sound()) return std::nullopt;
  return pools;
}

std::string encode(const History& history) {
  std::string bytes;
  put(bytes, {history.epoch.counter, history.epoch.id, history.base.count, history.base.id,
              history.seen.size()});
  for (const disk::Mark& point : history.seen) put(bytes, {point.count, point.id});
  for (const History::Removal& removal : history.removals) {
    put(bytes, {removal.id, removal.items.size()});
    for (const Item& item : removal.items) put(bytes, {item.key.high, item.key.low, item.part});
  }
  return sealed(std::move(bytes));
}

std::optional<History> decode_history(std::string_view bytes, std::size_t parts) {
  FieldReader fields(bytes);
  History history;
  history.epoch = {fields.word(), fields.word()};
  history.base = {fields.word(), fields.word()};
  for (Word left = fields.word(); left != 0 && fields.is_sound(); --left) {
    history.seen.push_back({fields.word(), fields.word()});
  }
  while (fields.has_more()) {
    History::Removal& removal = history.removals.emplace_back();
    removal.id = fields.word();
    const Word count = fields.word();
    for (std::uint32_t index = 0; index < count && fields.is_sound(); ++index) {
      const Key key{fields.word(), fields.word()};
      const Word part = fields.word();
      if (part >= parts) return std::nullopt;
      removal.items.push_back({key, static_cast<std::uint32_t>(part), index});
    }
  }
  if (!fields.is_sound()) return std::nullopt;
  return history;
}

}  // namespace kvactor::core::cluster
