#include "core/disk/read/fetcher.hpp"

#include <algorithm>
#include <utility>

#include "core/model/limits.hpp"

namespace kvactor::core::disk {
namespace {

constexpr Duration plan_pause = std::chrono::milliseconds(2);
/// A load that has not begun must fit in this share of its time. The rest is for its last copy and
/// for errors in the estimate.
constexpr double usable_share = 7.0 / 8;

}  // namespace

/// The next blocks of a fetch, about as many as one I/O of one disk takes, and where each item is.
struct Fetcher::NextBlocks {
  std::span<const Item> items;
  /// Each item's entry if it is in the pool or being read into it. Those entries are pinned.
  std::vector<EntryId> entries;
  /// Each item's record if it is not in the pool. If a part of a block is in neither tier, none of
  /// that block's items has an entry or a record.
  std::vector<Place> places;
  /// The items that need a new read.
  std::vector<Item> unread;
};

Fetcher::Fetcher(Pool& pool, const Disks& disks)
    : pool_(pool),
      inventory_(pool.inventory()),
      disks_(disks),
      share_(pool.budget().fetches_bytes()),
      window_bytes_(pool.budget().fetch_window_bytes(disks.listed())) {}

std::vector<Item> Fetcher::begin(LeaseId id, CacheId cache, std::span<const Item> items,
                                 bool may_wait, Time deadline,
                                 std::span<const std::uint32_t> part_layers) {
  const auto is_held = [&](const Item& item) {
    return disks_.find(cache, item.key, item.part) ||
           inventory_.find(cache, item.key, item.part) != no_entry;
  };
  std::vector<Item> found;
  for (std::size_t first = 0, end = 0; first < items.size(); first = end) {
    end = block_end(items, first);
    const auto block = items.subspan(first, end - first);
    if (std::ranges::all_of(block, is_held)) found.insert(found.end(), block.begin(), block.end());
  }
  if (!found.empty()) {
    fetches_[id] = {id,      cache, inventory_.epoch(cache), may_wait, found, share_.reserve(0),
                    deadline};
    next_plan_ = {};
    if (fetches_.size() == 1) {
      fetches_[id].layered = LayeredRead::plan(inventory_, cache, found, part_layers,
                                               pool_.budget().layered_fetch_bytes());
    }
  }
  return found;
}

void Fetcher::collect(LeaseId fetch, LeaseId lease, Deliver deliver) {
  Fetch& waiting = fetches_.at(fetch);
  waiting.lease = lease;
  waiting.deliver = std::move(deliver);
}

void Fetcher::abandon(LeaseId id) {
  const auto found = std::ranges::find_if(fetches_, [id](const auto& each) {
    return each.first == id || (each.second.deliver && each.second.lease == id);
  });
  if (found == fetches_.end()) return;
  forget_unread(found->second);
  const auto ended = fetches_.extract(found);
  if (ended.mapped().layered) ended.mapped().layered->abandon(ended.key());
  for (const StartedItem& state :
       std::span(ended.mapped().started).subspan(ended.mapped().delivered)) {
    if (state.entry != no_entry) inventory_.unpin(state.entry);
  }
}

void Fetcher::measure(Fetch& fetch) {
  const auto rest = std::span(fetch.items).subspan(fetch.started.size());
  Unread& unread =
      fetch.unread.emplace(Unread{rest.size(), std::vector<std::uint64_t>(disks_.listed())});
  for (const Item& item : rest) {
    if (inventory_.find(fetch.cache, item.key, item.part) != no_entry) continue;
    const Place place = disks_.find(fetch.cache, item.key, item.part);
    if (!place || !counted_.insert({place.disk->index(), place.position}).second) continue;
    unread.records.emplace_back(place.disk->index(), place.position);
    unread.bytes_by_disk[place.disk->index()] +=
        padded_bytes(inventory_.part_bytes(fetch.cache, item.part));
  }
}

void Fetcher::forget_unread(Fetch& fetch) {
  if (!fetch.unread) return;
  for (const Record& record : fetch.unread->records) counted_.erase(record);
  fetch.unread.reset();
}

ReadDemand Fetcher::demand_of(const Fetch& fetch, Time now) const {
  const double share_left = static_cast<double>(fetch.items.size() - fetch.started.size()) /
                            static_cast<double>(fetch.unread->items);
  ReadDemand demand{std::chrono::duration<double>(fetch.deadline - now).count(), {}};
  if (fetch.started.empty()) demand.seconds_left *= usable_share;
  demand.seconds.resize(disks_.listed());
  double seconds_in_flight = 0;
  for (Disk* disk : disks_) {
    const double pace = disk->io().health().seconds_per_byte(Access::read);
    const auto size_bytes = static_cast<double>(fetch.unread->bytes_by_disk[disk->index()]);
    if (size_bytes == 0) continue;
    demand.seconds[disk->index()] = size_bytes * share_left * pace;
    seconds_in_flight =
        std::max(seconds_in_flight, static_cast<double>(disk->reader().reading_bytes()) * pace);
  }
  demand.seconds_left -= seconds_in_flight;
  return demand;
}

void Fetcher::plan(Time now) {
  next_plan_ = now + plan_pause;
  giving_way_.clear();
  std::vector<Fetch*> wanting;
  for (auto& [id, fetch] : fetches_) {
    fetch.gives_way = false;
    // The cache of a fetch whose epoch has ended may be closed.
    const bool is_live = fetch.epoch == inventory_.epoch(fetch.cache);
    if (is_live && fetch.started.size() != fetch.items.size()) wanting.push_back(&fetch);
  }
  const auto has_pace = [](Disk* disk) {
    return disk->io().health().seconds_per_byte(Access::read) != 0;
  };
  if (wanting.size() < 2 || std::ranges::none_of(disks_, has_pace)) return;
  std::ranges::stable_sort(wanting, {}, &Fetch::deadline);
  std::vector<ReadDemand> demands;
  for (Fetch* fetch : wanting) {
    if (!fetch->unread) measure(*fetch);
    demands.push_back(demand_of(*fetch, now));
  }
  const std::vector<ReadVerdict> verdicts = plan_reads(demands);
  for (std::size_t i = 0; i < wanting.size(); ++i) {
    wanting[i]->gives_way = verdicts[i] == ReadVerdict::wait;
    if (wanting[i]->gives_way) giving_way_.push_back(wanting[i]->id);
    if (verdicts[i] != ReadVerdict::shed) continue;
    forget_unread(*wanting[i]);
    fail_rest(*wanting[i], Code::overloaded);
  }
}

bool Fetcher::advance(Time now) {
  if (now >= next_plan_) plan(now);
  constexpr std::size_t steps_per_call = batch_items / PartIo::max_members;
  bool has_more = false;
  std::size_t steps = 0;
  const auto is_saturated = [](Disk* disk) { return disk->reader().is_saturated(); };
  auto next = fetches_.upper_bound(last_served_);
  for (std::size_t passed = 0; passed < fetches_.size(); ++next) {
    if (disks_.size() != 0 && std::ranges::all_of(disks_, is_saturated)) break;
    if (next == fetches_.end()) next = fetches_.begin();
    const Progress progress = next->second.gives_way ? Progress::blocked : take_turn(next->second);
    if (progress == Progress::made) {
      last_served_ = next->first;
      passed = 0;
      if (++steps == steps_per_call) return true;
    } else {
      has_more |= progress == Progress::try_again;
      ++passed;
    }
  }
  for (const LeaseId id : giving_way_) {
    if (disks_.size() != 0 && std::ranges::all_of(disks_, is_saturated)) break;
    const auto found = fetches_.find(id);
    if (found == fetches_.end()) continue;
    Progress progress = Progress::made;
    while ((progress = take_turn(found->second)) == Progress::made) {
      if (++steps == steps_per_call) return true;
    }
    has_more |= progress == Progress::try_again;
  }
  return has_more;
}

Fetcher::NextBlocks Fetcher::find_next_blocks(Fetch& fetch) {
  const CacheId cache = fetch.cache;
  const auto rest = std::span(fetch.items).subspan(fetch.started.size());
  const std::uint64_t limit_bytes = std::min(PartIo::max_bytes, window_bytes_ / 2);
  std::size_t count = 0;
  for (std::uint64_t bytes = 0; count < std::min(rest.size(), PartIo::max_members);) {
    const std::size_t end = block_end(rest, count);
    for (const Item& item : rest.subspan(count, end - count)) {
      bytes += inventory_.part_bytes(cache, item.part);
    }
    if (count != 0 && bytes > limit_bytes) break;
    count = end;
  }

  NextBlocks next{
      rest.first(count), inventory_.find(cache, rest.first(count)), std::vector<Place>(count), {}};
  const Disk* first_disk = nullptr;
  for (std::size_t first = 0, end = 0; first < count; first = end) {
    end = block_end(next.items, first);
    bool is_whole = true;
    const Disk* disk = nullptr;
    for (std::size_t i = first; i < end; ++i) {
      if (next.entries[i] != no_entry) continue;
      const Place place = next.places[i] = disks_.find(cache, rest[i].key, rest[i].part);
      is_whole = is_whole && place;
      if (!place) continue;
      Reader& reader = place.disk->reader();
      next.entries[i] = reader.entry_for(place.position);
      if (next.entries[i] != no_entry) continue;
      disk = place.disk;
      if (reader.is_saturated()) fetch.awaited_disk = disk->index();
    }
    if (first_disk == nullptr) first_disk = disk;
    if (fetch.awaited_disk || (disk != nullptr && disk != first_disk)) {
      next.items = next.items.first(first);
      break;
    }
    for (std::size_t i = first; i < end; ++i) {
      if (!is_whole) {
        next.entries[i] = no_entry;
        next.places[i] = {};
      } else if (next.entries[i] == no_entry) {
        next.unread.push_back(rest[i]);
      } else {
        inventory_.pin(next.entries[i]);
      }
    }
  }
  return next;
}

Fetcher::Progress Fetcher::take_turn(Fetch& fetch) {
  if (!fetch.layered) return start_next_blocks(fetch);
  LayeredRead& layered = *fetch.layered;
  if (layered.has_more_to_ask()) return layered.ask_next() ? Progress::made : Progress::blocked;
  const Progress progress = start_next_blocks(fetch);
  // Only whole blocks give their room back, so a fetch that lacks room must not wait with half
  // ones.
  const bool lacks_room = progress == Progress::blocked &&
                          fetch.started.size() != fetch.items.size() && !fetch.awaited_disk;
  if (!lacks_room || layered.has_given_up()) return progress;
  layered.give_up();
  return Progress::made;
}

Fetcher::Progress Fetcher::start_next_blocks(Fetch& fetch) {
  if (fetch.started.size() == fetch.items.size()) return Progress::blocked;
  if (fetch.epoch != inventory_.epoch(fetch.cache)) {
    fail_rest(fetch, Code::voided);
    return Progress::made;
  }
  const bool has_window = !fetch.layered || fetch.layered->has_given_up();
  if ((has_window && fetch.pinned.size_bytes() >= window_bytes_) || share_.is_full() ||
      fetch.started.size() - fetch.delivered >= batch_items / 2) {
    fetch.awaited_disk.reset();
    return Progress::blocked;
  }
  const auto is_awaited = [&](Disk* disk) {
    return disk->index() == fetch.awaited_disk && disk->reader().is_saturated();
  };
  if (std::ranges::any_of(disks_, is_awaited)) return Progress::blocked;
  fetch.awaited_disk.reset();

  const NextBlocks next = find_next_blocks(fetch);
  if (next.items.empty()) return Progress::blocked;
  std::vector<EntryId> fresh;
  const Pool::Verdict verdict =
      next.unread.empty()
          ? Pool::Verdict::granted
          : pool_.create_entries({0, fetch.cache, fetch.id, false, next.unread}, fresh);
  const std::uint32_t first_left_out =
      fresh.size() < next.unread.size() ? next.unread[fresh.size()].block : UINT32_MAX;

  const std::size_t started_before = fetch.started.size();
  std::size_t next_fresh = 0;
  for (std::size_t i = 0; i < next.items.size(); ++i) {
    StartedItem state{next.entries[i], std::nullopt};
    if (next.items[i].block >= first_left_out) {
      if (state.entry != no_entry) inventory_.unpin(state.entry);
      continue;
    }
    const std::uint64_t wanted_bytes =
        fetch.layered ? fetch.layered->wanted_bytes(next.items[i].part) : Reader::whole_part;
    if (const auto [disk, position] = next.places[i]; disk == nullptr) {
      state.code = state.entry == no_entry ? Code::miss : Code::ok;
    } else {
      if (state.entry == no_entry) {
        state.entry = fresh[next_fresh++];
        inventory_.pin(state.entry);
        disk->reader().add(position, state.entry, wanted_bytes);
      }
      disk->reader().join(position, {fetch.id, fetch.started.size()});
    }
    if (fetch.layered) fetch.layered->add(next.items[i], next.places[i]);
    if (state.entry != no_entry) fetch.pinned.grow(inventory_.slots_bytes(state.entry));
    fetch.started.push_back(state);
    if (state.code == Code::miss && fetch.layered) fetch.layered->give_up();
    // The read may be another fetch's, which has paused it.
    if (const auto [disk, position] = next.places[i]; disk != nullptr)
      disk->reader().read_up_to(position, wanted_bytes);
  }
  for (Disk* disk : disks_) disk->reader().submit();

  if (fetch.started.size() != started_before) return Progress::made;
  if (verdict == Pool::Verdict::again) return Progress::try_again;
  // The load's last delivery may be what holds the room, so only a load that waits is failed.
  const bool is_starved = fetch.deliver && fetch.delivered == started_before;
  if (!is_starved || (fetch.may_wait && verdict != Pool::Verdict::no_space)) {
    return Progress::blocked;
  }
  fail_rest(fetch, verdict == Pool::Verdict::no_space ? Code::no_space : Code::overloaded);
  return Progress::made;
}

void Fetcher::fail_rest(Fetch& fetch, Code code) {
  fetch.started.resize(fetch.items.size(), {no_entry, code});
  if (fetch.layered) fetch.layered->give_up();
}

void Fetcher::read_ended(const Reader::Waiter& waiter, Code code) {
  const auto found = fetches_.find(waiter.fetch);
  if (found == fetches_.end()) return;
  Fetch& fetch = found->second;
  fetch.started[waiter.item].code = code;
  if (!fetch.layered) return;
  fetch.layered->ended(waiter.item);
  if (code != Code::ok) fetch.layered->give_up();
}

void Fetcher::read_advanced(const Reader::Waiter& waiter, std::uint64_t verified_bytes) {
  const auto found = fetches_.find(waiter.fetch);
  if (found == fetches_.end() || !found->second.layered) return;
  found->second.layered->advanced(waiter.item, verified_bytes);
}

bool Fetcher::deliver() {
  const std::uint64_t used_before = share_.used_bytes();
  for (auto next = fetches_.begin(); next != fetches_.end();) {
    Fetch& fetch = next->second;
    const bool is_over = fetch.deliver && deliver(fetch) && fetch.delivered == fetch.items.size();
    if (is_over) forget_unread(fetch);
    next = is_over ? fetches_.erase(next) : std::next(next);
  }
  return share_.used_bytes() != used_before;
}

/// The items stay with the fetch, so the lease gets pins of its own.
bool Fetcher::deliver_layers(Fetch& fetch) {
  const std::optional<Layers> layers = fetch.layered ? fetch.layered->take_layers() : std::nullopt;
  if (!layers) return false;
  std::vector<EntryId> entries;
  for (const StartedItem& state : std::span(fetch.started).subspan(fetch.delivered)) {
    inventory_.pin(entries.emplace_back(state.entry));
  }
  const auto items = std::span(fetch.items).subspan(fetch.delivered);
  Delivery delivery{
      {}, pool_.lease_pinned(fetch.lease, {items.begin(), items.end()}, std::move(entries))};
  delivery.grant.layers = *layers;
  std::exchange(fetch.deliver, nullptr)(std::move(delivery));
  return true;
}

bool Fetcher::deliver(Fetch& fetch) {
  if (deliver_layers(fetch)) return true;
  const std::vector<Item>& items = fetch.items;
  Delivery delivery;
  std::vector<Item> whole;
  std::vector<EntryId> entries;
  // At most half of the window is delivered, so that the other half is read during the copy.
  const std::uint64_t keep_bytes =
      fetch.pinned.size_bytes() - std::min(fetch.pinned.size_bytes(), window_bytes_ / 2);
  while (fetch.delivered < fetch.started.size() &&
         (delivery.codes.empty() || keep_bytes == 0 || fetch.pinned.size_bytes() > keep_bytes)) {
    const std::size_t first = fetch.delivered;
    const auto block = std::span(fetch.started).subspan(first, block_end(items, first) - first);
    if (std::ranges::any_of(block, [](const StartedItem& state) { return !state.code; })) break;
    const auto bad =
        std::ranges::find_if(block, [](auto& state) { return state.code != Code::ok; });
    const Code code = bad == block.end() ? Code::ok : *bad->code;
    for (const StartedItem& state : block) {
      const std::size_t item = fetch.delivered++;
      delivery.codes.push_back(code);
      if (state.entry == no_entry) continue;
      fetch.pinned.shrink(inventory_.slots_bytes(state.entry));
      if (code == Code::ok) {
        whole.push_back(items[item]);
        entries.push_back(state.entry);
      } else {
        inventory_.unpin(state.entry);
      }
    }
  }
  if (delivery.codes.empty()) return false;
  delivery.grant = pool_.lease_pinned(fetch.lease, std::move(whole), std::move(entries));
  if (fetch.layered) delivery.grant.layers = fetch.layered->rest();
  std::exchange(fetch.deliver, nullptr)(std::move(delivery));
  return true;
}

}  // namespace kvactor::core::disk
