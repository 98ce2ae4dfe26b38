#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "core/admission/deadlines.hpp"
#include "kv_cache_manager/client/include/common.h"
#include "tair/manager/file_folder.hpp"
#include "tair/model/instance.hpp"
#include "tair/model/key_status.hpp"

namespace kvactor::tair {

/// The state of Tair's two-phase writes, which the runtime's directory does not have: who is
/// writing each key, and which writes have been finished. It does no I/O, and never sees the cache.
/// It has a logical clock, which counts changes. A client looks keys up here, then in the cache,
/// and reports what it saw with the clock's value `as_of` its lookup. The ledger ignores that
/// report for a key that has changed since.
class Ledger {
 public:
  struct Limits {
    /// Limits three counts separately: keys that are being written or were finished, keys in
    /// sessions, and sessions.
    std::size_t entries = 0;
    std::size_t voided_entries = 0;
    /// With file storage, what the files may add up to.
    std::optional<std::uint64_t> file_bytes{};
  };

  struct Finished {
    std::vector<Key> keys;
    std::vector<KeyStatus> key_statuses;
  };

  /// Variants count up from `first_variant`, which should be random so that restarts do not repeat
  /// them.
  Ledger(Limits limits, std::uint32_t first_variant)
      : limits_(limits), last_variant_(first_variant) {}

  /// Returns the instance that has this id from now on. Fails if the id is registered with other
  /// settings.
  Result<InstancePointer> register_instance(InstancePointer instance);
  /// These two return null for an instance that is not registered. The calls below need one that
  /// is.
  [[nodiscard]] InstancePointer find(const std::string& instance_id) const;
  [[nodiscard]] InstancePointer find(Key digest) const;

  [[nodiscard]] std::uint64_t clock() const { return clock_; }

  std::vector<KeyStatus> lookup(const Instance& instance, std::span<const Key> keys, bool is_use);
  /// Records that the cache held these keys' data.
  void confirm(const Instance& instance, std::span<const Key> keys, std::uint64_t as_of);

  /// Opens a session for the keys that are free, or fails and takes none. It returns `writing` for
  /// those keys, and `unknown` for the others. A repeated request replaces its session.
  Result<std::vector<KeyStatus>> start(const Instance& instance, const std::string& session,
                                       std::span<const Key> keys,
                                       std::span<const WriteIntent> intents, std::uint64_t as_of,
                                       Duration timeout, core::Time now);
  /// Ends a session, and returns the keys that it still had, each `unconfirmed` or `voided`.
  Result<Finished> finish(const Instance& instance, const std::string& session,
                          const kv_cache_manager::BlockMask& written);
  /// Ends the sessions that are due.
  void expire(core::Time now);

  /// With `is_miss`, a load found no data, and keys that are being written stay.
  void remove(const Instance& instance, std::span<const Key> keys, bool is_miss);
  void trim(const Instance& instance);
  /// Forgets everything, the instances too.
  void clear();

  /// The files to delete since the last call.
  std::vector<FilePlace> take_obsolete_files() { return std::exchange(obsolete_files_, {}); }
  /// Whether a write has ended without success since the last call. Its writer may go on.
  bool take_has_failed_write() { return std::exchange(has_failed_write_, false); }
  /// Whether a current write of its key has this file. Once that is false, it stays false.
  [[nodiscard]] bool owns(const FilePlace& file) const;

 private:
  using State = KeyStatus::State;
  using Slot = std::pair<const Instance*, Key>;

  struct SlotHash {
    std::size_t operator()(const Slot& slot) const {
      return absl::HashOf(slot.first, slot.second.high, slot.second.low);
    }
  };

  struct Entry {
    Slot slot;
    KeyStatus key_status;
    /// The clock at its last change, which for a write is its session's number.
    std::uint64_t changed = 0;
  };
  /// Oldest first.
  using Entries = std::list<Entry>;

  struct Session {
    const Instance* instance = nullptr;
    std::uint64_t number = 0;
    core::Time expiry;
    std::vector<Key> keys;
  };
  using Sessions = std::map<std::string, Session>;

  [[nodiscard]] std::optional<Entries::iterator> entry_of(const Instance& instance, Key key) const;
  Entries& list_of(State state);
  [[nodiscard]] std::uint64_t file_bytes_of(const Instance& instance, std::uint16_t group) const;
  [[nodiscard]] Status check_room(std::size_t keys, std::uint64_t file_bytes) const;
  void make_room();
  KeyStatus put(Slot slot, KeyStatus key_status, std::uint64_t changed);
  void advance(Entries::iterator entry, State state);
  void set(Entries::iterator entry, KeyStatus key_status, std::uint64_t changed);
  /// Drops an entry. With `may_be_saved` it stays as `voided`, so that a late save does not make
  /// the key a hit.
  void drop(Entries::iterator entry, bool may_be_saved);
  /// The entry must be voided.
  void erase(Entries::iterator entry);
  void forget_old_voids();
  Finished close(Sessions::iterator session, const kv_cache_manager::BlockMask& written);

  Limits limits_;
  std::uint32_t last_variant_;
  std::uint64_t clock_ = 0;

  std::map<std::string, InstancePointer> by_folder_;
  std::map<Key, InstancePointer> by_digest_;

  absl::flat_hash_map<Slot, Entries::iterator, SlotHash> entries_;
  Entries writing_;
  Entries finished_;
  Entries voided_;
  std::uint64_t writing_bytes_ = 0;
  std::uint64_t finished_bytes_ = 0;

  Sessions sessions_;
  std::map<std::pair<core::Time, std::uint64_t>, Sessions::iterator> by_expiry_;
  std::size_t session_keys_ = 0;

  std::vector<FilePlace> obsolete_files_;
  bool has_failed_write_ = false;
};

}  // namespace kvactor::tair
