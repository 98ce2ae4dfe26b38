#include "core/cluster/record_format.hpp"

#include <utility>

#include <fmt/format.h>

#include "core/disk/fields.hpp"

namespace kvactor::core::cluster {

using disk::FieldReader;
using disk::put;
using disk::sealed;
using disk::Word;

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
  const disk::Mark& position = history.store_position;
  if (position.count != 0) put(bytes, {0, position.count, position.id});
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
    const Word id = fields.word();
    if (id == 0) {
      history.store_position = {fields.word(), fields.word()};
      break;
    }
    History::Removal& removal = history.removals.emplace_back();
    removal.id = id;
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
