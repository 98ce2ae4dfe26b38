#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "core/index/key_table.hpp"
#include "core/store/object.hpp"
#include "core/store/removal_log.hpp"

namespace kvactor::core::store {

/// Where the store has a part.
struct Location {
  ObjectPointer object;
  /// The part's place in the object's manifest.
  std::uint32_t record = 0;

  [[nodiscard]] const StoredPart& part() const { return object->parts[record]; }
  friend bool operator==(const Location&, const Location&) = default;
};

/// The parts of one cache that the store has, and that no marker has removed. A match is answered
/// from here, and never waits for the store.
class Index {
 public:
  /// Beyond this, the oldest objects are left out.
  static constexpr std::size_t max_records = 4'194'304;

  explicit Index(std::size_t parts) : by_part_(parts) {}

  [[nodiscard]] std::size_t size() const;
  [[nodiscard]] bool contains(const Item& item) {
    return by_part_[item.part].find(item.key) != nullptr;
  }
  [[nodiscard]] std::optional<Location> find(const Item& item);
  /// False if the object would be left out at once.
  [[nodiscard]] bool has_room_for(const ObjectName& name) const;

  /// Adds the parts that the log has not removed. Of two copies, the one that was written later
  /// counts. Requires that the object is live by this log.
  void add(const ObjectPointer& object, const RemovalLog& log);
  /// Takes out what the markers after `since` remove.
  void follow(const RemovalLog& log, Position since);
  void erase(const ObjectName& name);
  /// Takes out a part whose bytes are damaged, unless the index has another copy by now.
  void erase(const Location& location);

 private:
  /// A number that stands for an object in the tables.
  using Handle = std::uint32_t;

  [[nodiscard]] Location location_of(std::uint64_t entry) const;

  /// Each entry has an object's handle in its high half, and a record in its low half.
  std::vector<KeyTable<std::uint64_t>> by_part_;
  std::map<ObjectName, Handle> handles_;
  absl::flat_hash_map<Handle, ObjectPointer> objects_;
  Handle last_handle_ = 0;
  std::size_t records_ = 0;
};

}  // namespace kvactor::core::store
