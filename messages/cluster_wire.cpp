#include "messages/cluster_wire.hpp"

#include <algorithm>

#include "core/cluster/record_format.hpp"
#include "core/model/limits.hpp"

namespace kvactor::messages {

using core::cluster::History;
using core::cluster::SlotAddresses;

pb::History to_message(const History& history) {
  pb::History message;
  message.set_epoch(history.epoch.counter);
  message.set_epoch_id(history.epoch.id);
  message.set_seen(pack(history.seen));
  message.set_base_count(history.base.count);
  message.set_base_id(history.base.id);
  *message.mutable_store_position() = to_message(history.store_position);
  for (const History::Removal& removal : history.removals) {
    pb::History::Removal& added = *message.add_removals();
    added.set_id(removal.id);
    added.set_items(pack(removal.items));
  }
  return message;
}

History from_message(const pb::History& message) {
  History history{{message.epoch(), message.epoch_id()},
                  unpack<core::disk::Mark>(message.seen()),
                  {message.base_count(), message.base_id()}};
  history.store_position = from_message(message.store_position());
  for (const pb::History::Removal& removal : message.removals()) {
    history.removals.push_back({removal.id(), unpack<core::Item>(removal.items())});
  }
  return history;
}

std::string to_bytes(const core::cluster::DiskList& disks) {
  return encode(core::cluster::DisksRecord{0, disks});
}

core::cluster::DiskList disks_in(const std::string& bytes) {
  return core::cluster::decode_disks(bytes).value_or(core::cluster::DisksRecord{}).disks;
}

pb::SlotAddresses to_message(const SlotAddresses& where) {
  pb::SlotAddresses message;
  message.set_extent_bytes(pack(where.extent_bytes));
  message.set_extents(pack(where.extents));
  return message;
}

SlotAddresses from_message(const pb::SlotAddresses& message) {
  return {unpack<std::uint32_t>(message.extent_bytes()),
          unpack<SlotAddresses::Extent>(message.extents())};
}

pb::Holders to_message(const core::cluster::ChosenHolders& holders) {
  pb::Holders message;
  for (const auto& node : holders.nodes) *message.add_nodes() = full_contact_of(node);
  message.set_runs(pack(holders.runs));
  return message;
}

core::cluster::ChosenHolders from_message(const pb::Holders& message) {
  core::cluster::ChosenHolders holders{{},
                                       unpack<core::cluster::ChosenHolders::Run>(message.runs())};
  for (const pb::Contact& node : message.nodes()) holders.nodes.push_back(profile_of(node));
  return holders;
}

pb::Context addressed(pb::Context context, const Key& cache, core::cluster::NodeId to) {
  pb::Address& address = *context.mutable_address();
  address.Clear();
  address.set_cache_high(cache.high);
  address.set_cache_low(cache.low);
  address.set_to(to);
  return context;
}

bool are_valid_items(const std::string& items, std::size_t parts) {
  const std::span<const core::Item> all = items_in(items);
  const auto is_known = [parts](const core::Item& item) {
    return item.part < parts && item.block < core::max_keys;
  };
  return all.size_bytes() == items.size() && all.size() <= core::chain_items + core::max_parts &&
         std::ranges::all_of(all, is_known) &&
         std::ranges::adjacent_find(all, std::greater_equal(), core::position) == all.end();
}

bool are_valid_parts(std::span<const std::uint64_t> part_bytes) {
  return !part_bytes.empty() && part_bytes.size() <= core::max_parts &&
         std::ranges::min(part_bytes) != 0 && std::ranges::max(part_bytes) <= core::max_part_bytes;
}

bool is_valid(const pb::History& history, std::size_t parts) {
  constexpr std::uint64_t far_from_overflow = std::uint64_t{1} << 62U;
  return history.epoch() < far_from_overflow && history.base_count() < far_from_overflow &&
         history.seen().size() <= History::max_seen * sizeof(core::disk::Mark) &&
         std::cmp_less_equal(history.removals_size(), History::max_removals) &&
         std::ranges::all_of(history.removals(), [parts](const pb::History::Removal& removal) {
           return are_valid_items(removal.items(), parts);
         });
}

bool is_valid(const pb::Announce& announce, std::size_t parts) {
  return std::ranges::all_of(unpack<core::Change>(announce.changes()),
                             [parts](const core::Change& change) { return change.part < parts; });
}

bool is_valid(const pb::Found& found, std::size_t parts) {
  return std::ranges::all_of(found.uses(), [parts](const pb::Found::Use& use) {
    return are_valid_items(use.items(), parts);
  });
}

}  // namespace kvactor::messages
