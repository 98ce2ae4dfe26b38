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

Result<InstancePointer> Ledger::register_instance(InstancePointer instance) {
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

std::vector<KeyStatus> Ledger::lookup(const Instance& instance, std::span<const Key> keys,
                                      bool is_use) {
  std::vector<KeyStatus> key_statuses(keys.size());
  // The keys are touched backwards, so that a chain's tail is evicted first.
  for (std::size_t block = keys.size(); block-- != 0;) {
    const auto entry = entry_of(instance, keys[block]);
    if (!entry) continue;
    key_statuses[block] = (*entry)->key_status;
    if (is_use && key_statuses[block].is_serving()) {
      finished_.splice(finished_.end(), finished_, *entry);
    }
  }
  return key_statuses;
}

void Ledger::confirm(const Instance& instance, std::span<const Key> keys, std::uint64_t as_of) {
  if (limits_.file_bytes) return;
  ++clock_;
  for (std::size_t block = keys.size(); block-- != 0;) {
    const Key key = keys[block];
    const auto entry = entry_of(instance, key);
    if (!entry) {
      put({&instance, key}, {State::confirmed}, clock_);
    } else if ((*entry)->key_status.state == State::unconfirmed && (*entry)->changed <= as_of) {
      advance(*entry, State::confirmed);
    }
  }
  make_room();
}

Result<std::vector<KeyStatus>> Ledger::start(const Instance& instance, const std::string& session,
                                             std::span<const Key> keys,
                                             std::span<const WriteIntent> intents,
                                             std::uint64_t as_of, Duration timeout,
                                             core::Time now) {
  if (const auto earlier = sessions_.find(session); earlier != sessions_.end()) {
    close(earlier, {});
  }

  std::vector<std::size_t> granted;
  absl::flat_hash_set<Slot, SlotHash> seen;
  std::uint64_t file_bytes = 0;
  for (std::size_t block = 0; block < keys.size(); ++block) {
    const auto entry = entry_of(instance, keys[block]);
    const State state = entry ? (*entry)->key_status.state : State::unknown;
    const bool is_lost =
        state == State::confirmed && intents[block].is_lost != 0 && (*entry)->changed <= as_of;
    if (state != State::unknown && state != State::voided && !is_lost) continue;
    if (!seen.emplace(&instance, keys[block]).second) continue;
    if (intents[block].group >= instance.groups()) {
      return core::refuse(Code::internal_error,
                          "the location spec group of key {} of the request is not registered",
                          block);
    }
    granted.push_back(block);
    file_bytes += file_bytes_of(instance, intents[block].group);
  }
  if (Status status = check_room(granted.size(), file_bytes); !status) return status;

  lookup(instance, keys, true);
  const Duration span =
      granted.empty() ? empty_session_span : std::max(timeout, least_session_span);
  Session opened{&instance, ++clock_, core::deadline_after(now, span), {}};
  std::vector<KeyStatus> key_statuses(keys.size());
  for (const std::size_t block : granted) {
    key_statuses[block] =
        put({&instance, keys[block]}, {State::writing, intents[block].group}, opened.number);
    opened.keys.push_back(keys[block]);
  }
  make_room();
  session_keys_ += opened.keys.size();
  const std::pair due(opened.expiry, opened.number);
  by_expiry_[due] = sessions_.emplace(session, std::move(opened)).first;
  return key_statuses;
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
      advance(*entry, State::unconfirmed);
      finished.key_statuses.push_back((*entry)->key_status);
    } else {
      drop(*entry, true);
      finished.key_statuses.push_back({State::voided});
    }
    finished.keys.push_back(ended.keys[block]);
  }
  std::ranges::reverse(finished.keys);
  std::ranges::reverse(finished.key_statuses);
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
    if (entry && (!is_miss || (*entry)->key_status.state != State::writing)) drop(*entry, !is_miss);
  }
  forget_old_voids();
}

void Ledger::trim(const Instance& instance) {
  ++clock_;
  for (Entries* list : {&writing_, &finished_}) {
    for (auto entry = list->begin(); entry != list->end();) {
      const auto here = entry++;
      if (here->slot.first == &instance) drop(here, here->key_status.state == State::writing);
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
  fresh.obsolete_files_ = take_obsolete_files();
  fresh.has_failed_write_ = has_failed_write_;
  *this = std::move(fresh);
}

bool Ledger::owns(const FilePlace& file) const {
  const auto instance = by_folder_.find(file.instance);
  const auto entry =
      instance == by_folder_.end() ? std::nullopt : entry_of(*instance->second, file.key);
  return entry && (*entry)->key_status.variant == file.variant;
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

KeyStatus Ledger::put(Slot slot, KeyStatus key_status, std::uint64_t changed) {
  auto found = entries_.find(slot);
  // A client may still hold a URI of an earlier write, even from another run, so this write gets a
  // variant of its own.
  if (limits_.file_bytes ||
      (found != entries_.end() && found->second->key_status.state == State::voided)) {
    while (key_status.variant == 0) key_status.variant = ++last_variant_;
  }
  if (found == entries_.end()) {
    found = entries_.emplace(slot, voided_.insert(voided_.end(), {slot, {State::voided}})).first;
  }
  set(found->second, key_status, changed);
  return key_status;
}

void Ledger::advance(Entries::iterator entry, State state) {
  set(entry, {state, entry->key_status.group, entry->key_status.variant}, clock_);
}

void Ledger::set(Entries::iterator entry, KeyStatus key_status, std::uint64_t changed) {
  const Instance& instance = *entry->slot.first;
  const KeyStatus before = std::exchange(entry->key_status, key_status);
  entry->changed = changed;
  if (before.state == State::writing) writing_bytes_ -= file_bytes_of(instance, before.group);
  if (before.is_serving()) finished_bytes_ -= file_bytes_of(instance, before.group);
  if (key_status.state == State::writing)
    writing_bytes_ += file_bytes_of(instance, key_status.group);
  if (key_status.is_serving()) finished_bytes_ += file_bytes_of(instance, key_status.group);
  Entries& list = list_of(key_status.state);
  list.splice(list.end(), list_of(before.state), entry);
}

void Ledger::drop(Entries::iterator entry, bool may_be_saved) {
  const KeyStatus before = entry->key_status;
  if (before.state == State::voided) return;
  has_failed_write_ = has_failed_write_ || before.state == State::writing;
  if (limits_.file_bytes) {
    const auto& [instance, key] = entry->slot;
    for (const std::uint32_t spec : instance->specs_of(before.group)) {
      obsolete_files_.push_back(
          {instance->folder(), instance->specs()[spec].part, key, before.variant});
    }
  }
  set(entry, {State::voided}, clock_);
  // A file that a late writer makes is never a hit, so it needs no voided entry.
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
