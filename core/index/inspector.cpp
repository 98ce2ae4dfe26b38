#include "core/index/inspector.hpp"

#include <algorithm>
#include <utility>

namespace kvactor::core {

std::vector<Item> Inspector::record_listed(std::span<const Item> items,
                                           const shared_index::View& view) {
  std::vector<Item> unlisted;
  if (items.empty()) return unlisted;
  extend(std::size_t{items.back().block} + 1);
  const std::vector<Tier> tiers = view.tiers(items).of_items;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (tiers[i] == Tier::none) {
      unlisted.push_back(items[i]);
    } else {
      record(items[i], PartState::stored, tiers[i]);
    }
  }
  return unlisted;
}

void Inspector::record_answer(std::span<const Item> items, std::span<const Code> codes,
                              const cluster::ChosenHolders& holders, std::string_view in_store,
                              const shared_index::View& view) {
  if (items.empty()) return;
  extend(std::size_t{items.back().block} + 1);
  const std::vector<std::uint32_t> choices = holders.choices(items.size());
  std::vector<Item> stored;
  std::vector<cluster::NodeId> holder_of;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (codes[i] == Code::being_written) record(items[i], PartState::being_written, Tier::none);
    if (codes[i] != Code::ok) continue;
    if (i < in_store.size() && in_store[i] != 0) {
      record(items[i], PartState::stored, Tier::store);
      continue;
    }
    stored.push_back(items[i]);
    holder_of.push_back(choices[i] == 0 ? node_ : holders.nodes[choices[i] - 1].id);
  }

  const shared_index::View::Tiers listed = view.tiers(stored);
  // Without its own index, a node knows only which tiers it has, and names the farther.
  const Tier own_tier = has_disk_ ? Tier::disk : Tier::memory;
  for (std::size_t i = 0; i < stored.size(); ++i) {
    if (listed.of_items[i] != Tier::none) {
      record(stored[i], PartState::stored, listed.of_items[i]);
    } else if (std::ranges::count(listed.read_in_full, holder_of[i]) == 0) {
      record(stored[i], PartState::stored, holder_of[i] == node_ ? own_tier : Tier::peer);
    }
  }
}

Inspection Inspector::take() {
  extend(selection_.blocks());
  for (const std::uint32_t part : selection_.parts()) {
    found_.parts.push_back(selection_.shape().spec().parts[part].name);
  }
  found_.block_tiers.resize(selection_.blocks(), Tier::none);
  const std::size_t columns = found_.parts.size();
  for (std::size_t block = 0; block < selection_.blocks(); ++block) {
    if (selection_.skips(block)) continue;
    // The parts that are not in the block's group are in `none`, and do not count.
    const auto row = std::span(found_.tiers).subspan(block * columns, columns);
    const auto missing = static_cast<std::size_t>(std::ranges::count(row, Tier::none));
    if (columns - missing == selection_.parts_of(block).size()) {
      found_.block_tiers[block] = std::ranges::max(row);
    }
  }
  return std::move(found_);
}

void Inspector::record(const Item& item, PartState state, Tier tier) {
  const PartSet& parts = selection_.parts();
  const auto column =
      static_cast<std::size_t>(std::ranges::lower_bound(parts, item.part) - parts.begin());
  found_.states[item.block * parts.size() + column] = state;
  found_.tiers[item.block * parts.size() + column] = tier;
}

void Inspector::extend(std::size_t blocks) {
  const std::size_t size = std::max(found_.states.size(), blocks * selection_.parts().size());
  found_.states.resize(size, PartState::absent);
  found_.tiers.resize(size, Tier::none);
}

}  // namespace kvactor::core
