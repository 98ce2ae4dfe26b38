#include "core/disk/fetcher.hpp"

#include <algorithm>
#include <utility>

#include "core/model/limits.hpp"

namespace kvactor::core::disk {
namespace {

constexpr std::uint64_t longest_window_bytes = 128_MiB;

}  // namespace

/// The next blocks of a fetch, about as many as one read takes, and where each item is.
struct Fetcher::Stretch {
  std::span<const Item> items;
  /// In the pool or on its way there, and then pinned.
  std::vector<EntryId> entries;
  /// For those that are not in the pool. All of a block's are `nowhere` if one of its parts is.
  std::vector<Position> positions;
  /// What has to be read.
  std::vector<Item> unread;
};

Fetcher::Fetcher(Store& store, Catalog& catalog, Io& io, std::function<void(EntryId)> stored)
    : store_(store),
      inventory_(store.inventory()),
      catalog_(catalog),
      reader_(inventory_, catalog, io,
              {[this](const Reader::Waiter& waiter, Code code) {
                 const auto found = fetches_.find(waiter.fetch);
                 if (found != fetches_.end()) found->second.slots[waiter.item].code = code;
               },
               std::move(stored)}),
      share_bytes_(inventory_.pool().geometry().data_bytes() / 2),
      window_bytes_(std::min(share_bytes_ / 4, longest_window_bytes)) {}

void Fetcher::begin(Order order) {
  Fetch& fetch = fetches_[order.id];
  fetch.epoch = inventory_.epoch(order.cache);
  fetch.order = std::move(order);
}

void Fetcher::collect(LeaseId fetch, LeaseId lease, Deliver deliver) {
  Fetch& waiting = fetches_.at(fetch);
  waiting.lease = lease;
  waiting.deliver = std::move(deliver);
}

void Fetcher::abandon(LeaseId fetch) {
  auto ended = fetches_.extract(fetch);
  if (!ended) return;
  held_bytes_ -= ended.mapped().held_bytes;
  for (const Slot& slot : std::span(ended.mapped().slots).subspan(ended.mapped().delivered)) {
    if (slot.entry != no_entry) inventory_.unpin(slot.entry);
  }
}

void Fetcher::count(Fetch& fetch, std::size_t item, int sign) {
  const std::uint64_t size_bytes =
      inventory_.size_bytes(fetch.order.cache, fetch.order.items[item].part);
  fetch.held_bytes += sign * size_bytes;
  held_bytes_ += sign * size_bytes;
}

bool Fetcher::advance() {
  constexpr std::size_t stretches_per_call = batch_items / Batch::max_members;
  bool has_more = false;
  std::size_t stretches = 0;
  auto next = fetches_.upper_bound(last_served_);
  for (std::size_t passed = 0; passed < fetches_.size() && !reader_.is_saturated(); ++next) {
    if (next == fetches_.end()) next = fetches_.begin();
    const Progress progress = extend(next->second);
    if (progress == Progress::some) {
      last_served_ = next->first;
      passed = 0;
      if (++stretches == stretches_per_call) return true;
    } else {
      has_more |= progress == Progress::soon;
      ++passed;
    }
  }
  return has_more;
}

Fetcher::Stretch Fetcher::survey(const Fetch& fetch) {
  const CacheId cache = fetch.order.cache;
  const auto rest = std::span(fetch.order.items).subspan(fetch.slots.size());
  const std::uint64_t limit_bytes = std::min(Batch::max_bytes, window_bytes_ / 2);
  std::size_t count = 0;
  for (std::uint64_t bytes = 0; count < std::min(rest.size(), Batch::max_members);) {
    const std::size_t end = block_end(rest, count);
    for (const Item& item : rest.subspan(count, end - count)) {
      bytes += inventory_.part_bytes(cache, item.part);
    }
    if (count != 0 && bytes > limit_bytes) break;
    count = end;
  }

  Stretch stretch{rest.first(count),
                  inventory_.find(cache, rest.first(count)),
                  std::vector<Position>(count, nowhere),
                  {}};
  for (std::size_t first = 0, end = 0; first < count; first = end) {
    end = block_end(stretch.items, first);
    bool is_whole = true;
    for (std::size_t i = first; i < end; ++i) {
      if (stretch.entries[i] != no_entry) continue;
      stretch.positions[i] = catalog_.find(cache, rest[i].key, rest[i].part);
      stretch.entries[i] = reader_.entry_for(stretch.positions[i]);
      is_whole = is_whole && stretch.positions[i] != nowhere;
    }
    for (std::size_t i = first; i < end; ++i) {
      if (!is_whole) {
        stretch.entries[i] = no_entry;
        stretch.positions[i] = nowhere;
      } else if (stretch.entries[i] == no_entry) {
        stretch.unread.push_back(rest[i]);
      } else {
        inventory_.pin(stretch.entries[i]);
      }
    }
  }
  return stretch;
}

Fetcher::Progress Fetcher::extend(Fetch& fetch) {
  const Order& order = fetch.order;
  if (fetch.slots.size() == order.items.size()) return Progress::none;
  if (fetch.epoch != inventory_.epoch(order.cache)) {
    fail_rest(fetch, Code::voided);
    return Progress::some;
  }
  if (fetch.held_bytes >= window_bytes_ || held_bytes_ >= share_bytes_ ||
      fetch.slots.size() - fetch.delivered >= batch_items / 2) {
    return Progress::none;
  }

  const Stretch stretch = survey(fetch);
  std::vector<EntryId> fresh;
  const Store::Verdict verdict =
      stretch.unread.empty()
          ? Store::Verdict::granted
          : store_.take({0, order.cache, order.id, false, stretch.unread}, fresh);
  const std::uint32_t first_left_out =
      fresh.size() < stretch.unread.size() ? stretch.unread[fresh.size()].block : UINT32_MAX;

  const std::size_t started = fetch.slots.size();
  std::vector<Reader::Order> reads;
  for (std::size_t i = 0; i < stretch.items.size(); ++i) {
    Slot slot{stretch.entries[i], std::nullopt};
    const Reader::Waiter waiter{order.id, fetch.slots.size()};
    if (stretch.items[i].block >= first_left_out) {
      if (slot.entry != no_entry) inventory_.unpin(slot.entry);
      continue;
    }
    if (stretch.positions[i] == nowhere) {
      slot.code = slot.entry == no_entry ? Code::miss : Code::ok;
    } else if (slot.entry != no_entry) {
      reader_.join(stretch.positions[i], waiter);
    } else {
      slot.entry = fresh[reads.size()];
      inventory_.pin(slot.entry);
      reads.push_back({stretch.positions[i], slot.entry, waiter});
    }
    if (slot.entry != no_entry) count(fetch, waiter.item, +1);
    fetch.slots.push_back(slot);
  }
  reader_.start(reads);

  if (fetch.slots.size() != started) return Progress::some;
  if (verdict == Store::Verdict::again) return Progress::soon;
  // Until its load is back for more, that load itself may be what holds the room.
  const bool is_starved = fetch.deliver && fetch.delivered == started;
  if (!is_starved || (order.may_wait && verdict != Store::Verdict::no_space)) return Progress::none;
  fail_rest(fetch, verdict == Store::Verdict::no_space ? Code::no_space : Code::overloaded);
  return Progress::some;
}

void Fetcher::fail_rest(Fetch& fetch, Code code) {
  fetch.slots.resize(fetch.order.items.size(), {no_entry, code});
}

bool Fetcher::deliver() {
  const std::uint64_t held_before = held_bytes_;
  for (auto next = fetches_.begin(); next != fetches_.end();) {
    Fetch& fetch = next->second;
    const bool is_over =
        fetch.deliver && deliver(fetch) && fetch.delivered == fetch.order.items.size();
    next = is_over ? fetches_.erase(next) : std::next(next);
  }
  return held_bytes_ != held_before;
}

bool Fetcher::deliver(Fetch& fetch) {
  const std::vector<Item>& items = fetch.order.items;
  Delivery delivery;
  std::vector<Item> whole;
  std::vector<EntryId> entries;
  // Half of the window at most, so that the other half is being read while this one is copied.
  const std::uint64_t keep_bytes = fetch.held_bytes - std::min(fetch.held_bytes, window_bytes_ / 2);
  while (fetch.delivered < fetch.slots.size() &&
         (delivery.codes.empty() || keep_bytes == 0 || fetch.held_bytes > keep_bytes)) {
    const std::size_t first = fetch.delivered;
    const auto slots = std::span(fetch.slots).subspan(first, block_end(items, first) - first);
    if (std::ranges::any_of(slots, [](const Slot& slot) { return !slot.code; })) break;
    const auto bad = std::ranges::find_if(slots, [](auto& slot) { return slot.code != Code::ok; });
    const Code code = bad == slots.end() ? Code::ok : *bad->code;
    for (const Slot& slot : slots) {
      const std::size_t item = fetch.delivered++;
      delivery.codes.push_back(code);
      if (slot.entry == no_entry) continue;
      count(fetch, item, -1);
      if (code == Code::ok) {
        whole.push_back(items[item]);
        entries.push_back(slot.entry);
      } else {
        inventory_.unpin(slot.entry);
      }
    }
  }
  if (delivery.codes.empty()) return false;
  delivery.grant = store_.lend(fetch.lease, std::move(whole), std::move(entries));
  std::exchange(fetch.deliver, nullptr)(std::move(delivery));
  return true;
}

}  // namespace kvactor::core::disk
