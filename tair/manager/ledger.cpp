#include "tair/manager/ledger.hpp"

#include <algorithm>

#include <absl/container/flat_hash_set.h>

#include "core/model/limits.hpp"
#include "core/model/refusal.hpp"
#include "runtime/config/text.hpp"
#include "tair/errors/codes.hpp"
#include "tair/model/masks.hpp"
#include "tair/model/uri.hpp"

namespace kvactor::tair {
namespace {

using kv_cache_manager::BlockMask;

constexpr Duration empty_session_span = std::chrono::seconds(10);
/// Tair sweeps by the second, so programs that give no timeout count on a moment to finish in.
constexpr Duration least_session_span = std::chrono::seconds(1);

}  // namespace

Result<InstancePointer> Ledger::enroll(InstancePointer instance) {
  const std::string& id = instance->registration().instance_id();
  if (InstancePointer known = find(id)) {
    if (known->digest() == instance->digest()) return known;
    return core::refuse(codes::duplicate, "the instance {} is registered with other settings",
                        config::excerpt(id));
  }
  if (by_folder_.size() == core::max_caches) {
    return core::refuse(Code::internal_error, "the manager has its limit of {} instances",
                        core::max_caches);
  }
  by_folder_[instance->folder()] = by_digest_[instance->digest()] = instance;
  return instance;
}

InstancePointer Ledger::find(const std::string& instance_id) const {
  const auto found = by_folder_.find(path_name(instance_id));
  return found == by_folder_.end() ? nullptr : found->second;
}

InstancePointer Ledger::find(Key digest) const {
  const auto found = by_digest_.find(digest);
  return found == by_digest_.end() ? nullptr : found->second;
}

std::vector<Standing> Ledger::look(const Instance& instance, std::span<const Key> keys,
                                   bool is_use) {
  std::vector<Standing> standings(keys.size());
  // Backwards, so that a chain loses its tail first.
  for (std::size_t block = keys.size(); block-- != 0;) {
    const auto entry = entry_of(instance, keys[block]);
    if (!entry) continue;
    standings[block] = (*entry)->standing;
    if (is_use && standings[block].is_serving()) {
      finished_.splice(finished_.end(), finished_, *entry);
    }
  }
  return standings;
}

void Ledger::confirm(const Instance& instance, std::span<const Key> keys, std::uint64_t as_of) {
  if (limits_.file_bytes) return;
  ++clock_;
  for (std::size_t block = keys.size(); block-- != 0;) {
    const Key key = keys[block];
    const auto entry = entry_of(instance, key);
    if (!entry) {
      put({&instance, key}, {State::backed}, clock_);
    } else if ((*entry)->standing.state == State::promised && (*entry)->changed <= as_of) {
      advance(*entry, State::backed);
    }
  }
  make_room();
}

Result<std::vector<Standing>> Ledger::start(const Instance& instance, const std::string& session,
                                            std::span<const Key> keys, std::span<const Wish> wishes,
                                            std::uint64_t as_of, Duration timeout, core::Time now) {
  if (const auto earlier = sessions_.find(session); earlier != sessions_.end()) {
    close(earlier, {});
  }

  std::vector<std::size_t> granted;
  absl::flat_hash_set<Slot, SlotHash> seen;
  std::uint64_t file_bytes = 0;
  for (std::size_t block = 0; block < keys.size(); ++block) {
    const auto entry = entry_of(instance, keys[block]);
    const State state = entry ? (*entry)->standing.state : State::unknown;
    const bool is_lost =
        state == State::backed && wishes[block].is_lost != 0 && (*entry)->changed <= as_of;
    if (state != State::unknown && state != State::voided && !is_lost) continue;
    if (!seen.emplace(&instance, keys[block]).second) continue;
    if (wishes[block].group >= instance.groups()) {
      return core::refuse(Code::internal_error,
                          "the location spec group of key {} of the request is not registered",
                          block);
    }
    granted.push_back(block);
    file_bytes += file_bytes_of(instance, wishes[block].group);
  }
  if (Status status = check_room(granted.size(), file_bytes); !status) return status;

  look(instance, keys, true);
  const Duration span =
      granted.empty() ? empty_session_span : std::max(timeout, least_session_span);
  Session opened{&instance, ++clock_, core::deadline_after(now, span), {}};
  std::vector<Standing> standings(keys.size());
  for (const std::size_t block : granted) {
    standings[block] =
        put({&instance, keys[block]}, {State::writing, wishes[block].group}, opened.number);
    opened.keys.push_back(keys[block]);
  }
  make_room();
  session_keys_ += opened.keys.size();
  const std::pair due(opened.expiry, opened.number);
  by_expiry_[due] = sessions_.emplace(session, std::move(opened)).first;
  return standings;
}

Result<Ledger::Finished> Ledger::finish(const Instance& instance, const std::string& session,
                                        const BlockMask& written) {
  const auto found = sessions_.find(session);
  if (found == sessions_.end() || found->second.instance != &instance) {
    return core::refuse(Code::internal_error,
                        "the write session {} is unknown, finished or expired",
                        config::excerpt(session));
  }
  const std::size_t blocks = found->second.keys.size();
  if (fits(written, blocks)) return close(found, written);
  close(found, {});
  return core::refuse(codes::invalid_request,
                      "the mask does not fit the {} locations of the session, which has ended",
                      blocks);
}

Ledger::Finished Ledger::close(Sessions::iterator session, const BlockMask& written) {
  const Session ended = std::move(sessions_.extract(session).mapped());
  by_expiry_.erase({ended.expiry, ended.number});
  session_keys_ -= ended.keys.size();
  ++clock_;
  Finished finished;
  for (std::size_t block = ended.keys.size(); block-- != 0;) {
    const auto entry = entry_of(*ended.instance, ended.keys[block]);
    if (!entry || (*entry)->changed != ended.number) continue;
    if (is_set(written, block)) {
      advance(*entry, State::promised);
      finished.standings.push_back((*entry)->standing);
    } else {
      drop(*entry, true);
      finished.standings.push_back({State::voided});
    }
    finished.keys.push_back(ended.keys[block]);
  }
  std::ranges::reverse(finished.keys);
  std::ranges::reverse(finished.standings);
  forget_old_voids();
  return finished;
}

void Ledger::expire(core::Time now) {
  while (!by_expiry_.empty() && by_expiry_.begin()->first.first <= now) {
    close(by_expiry_.begin()->second, {});
  }
}

void Ledger::remove(const Instance& instance, std::span<const Key> keys, bool is_miss) {
  ++clock_;
  for (const Key key : keys) {
    const auto entry = entry_of(instance, key);
    if (entry && (!is_miss || (*entry)->standing.state != State::writing)) drop(*entry, !is_miss);
  }
  forget_old_voids();
}

void Ledger::trim(const Instance& instance) {
  ++clock_;
  for (Entries* list : {&writing_, &finished_}) {
    for (auto entry = list->begin(); entry != list->end();) {
      const auto here = entry++;
      if (here->slot.first == &instance) drop(here, here->standing.state == State::writing);
    }
  }
  forget_old_voids();
}

void Ledger::clear() {
  for (Entries* list : {&writing_, &finished_}) {
    while (!list->empty()) drop(list->begin(), false);
  }
  Ledger fresh(limits_, last_variant_);
  fresh.clock_ = clock_;
  fresh.doomed_ = take_doomed();
  fresh.has_failed_write_ = has_failed_write_;
  *this = std::move(fresh);
}

bool Ledger::owns(const FilePlace& file) const {
  const auto instance = by_folder_.find(file.instance);
  const auto entry =
      instance == by_folder_.end() ? std::nullopt : entry_of(*instance->second, file.key);
  return entry && (*entry)->standing.variant == file.variant;
}

// ---- Entries

std::optional<Ledger::Entries::iterator> Ledger::entry_of(const Instance& instance, Key key) const {
  const auto found = entries_.find(Slot(&instance, key));
  return found == entries_.end() ? std::nullopt : std::optional(found->second);
}

Ledger::Entries& Ledger::list_of(State state) {
  if (state == State::voided) return voided_;
  return state == State::writing ? writing_ : finished_;
}

std::uint64_t Ledger::file_bytes_of(const Instance& instance, std::uint16_t group) const {
  return limits_.file_bytes ? instance.bytes_of(group) : 0;
}

Status Ledger::check_room(std::size_t keys, std::uint64_t file_bytes) const {
  if (session_keys_ + keys > limits_.entries || sessions_.size() == limits_.entries) {
    return core::refuse(Code::internal_error,
                        "the open write sessions, or their keys, are at the limit of {}",
                        limits_.entries);
  }
  if (limits_.file_bytes && file_bytes > *limits_.file_bytes - writing_bytes_) {
    return core::refuse(Code::internal_error,
                        "the file storage of {} bytes has no room for {}, beside the {} that are "
                        "being written",
                        *limits_.file_bytes, file_bytes, writing_bytes_);
  }
  return {};
}

void Ledger::make_room() {
  while (!finished_.empty() &&
         (writing_.size() + finished_.size() > limits_.entries ||
          writing_bytes_ + finished_bytes_ > limits_.file_bytes.value_or(0))) {
    drop(finished_.begin(), false);
  }
  forget_old_voids();
}

Standing Ledger::put(Slot slot, Standing standing, std::uint64_t changed) {
  auto found = entries_.find(slot);
  // Somebody may still have a URI of the last time, even from another run.
  if (limits_.file_bytes ||
      (found != entries_.end() && found->second->standing.state == State::voided)) {
    while (standing.variant == 0) standing.variant = ++last_variant_;
  }
  if (found == entries_.end()) {
    found = entries_.emplace(slot, voided_.insert(voided_.end(), {slot, {State::voided}})).first;
  }
  set(found->second, standing, changed);
  return standing;
}

void Ledger::advance(Entries::iterator entry, State state) {
  set(entry, {state, entry->standing.group, entry->standing.variant}, clock_);
}

void Ledger::set(Entries::iterator entry, Standing standing, std::uint64_t changed) {
  const Instance& instance = *entry->slot.first;
  const Standing before = std::exchange(entry->standing, standing);
  entry->changed = changed;
  if (before.state == State::writing) writing_bytes_ -= file_bytes_of(instance, before.group);
  if (before.is_serving()) finished_bytes_ -= file_bytes_of(instance, before.group);
  if (standing.state == State::writing) writing_bytes_ += file_bytes_of(instance, standing.group);
  if (standing.is_serving()) finished_bytes_ += file_bytes_of(instance, standing.group);
  Entries& list = list_of(standing.state);
  list.splice(list.end(), list_of(before.state), entry);
}

void Ledger::drop(Entries::iterator entry, bool may_be_saved) {
  const Standing before = entry->standing;
  if (before.state == State::voided) return;
  has_failed_write_ = has_failed_write_ || before.state == State::writing;
  if (limits_.file_bytes) {
    const auto& [instance, key] = entry->slot;
    for (const std::uint32_t spec : instance->specs_of(before.group)) {
      doomed_.push_back({instance->folder(), instance->specs()[spec].part, key, before.variant});
    }
  }
  set(entry, {State::voided}, clock_);
  // A file that comes back is no hit anyway.
  if (limits_.file_bytes || !may_be_saved) erase(entry);
}

void Ledger::erase(Entries::iterator entry) {
  entries_.erase(entry->slot);
  voided_.erase(entry);
}

void Ledger::forget_old_voids() {
  while (voided_.size() > limits_.voided_entries) erase(voided_.begin());
}

}  // namespace kvactor::tair
