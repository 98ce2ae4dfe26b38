#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/container/inlined_vector.h>
#include <absl/functional/function_ref.h>

#include "core/admission/deadlines.hpp"
#include "core/index/key_table.hpp"
#include "core/model/item.hpp"
#include "kvactor/result.hpp"

namespace kvactor::core::cluster {

/// The leader's directory of one cache: for each part, who holds it or who is writing it.
///
/// The parts of a chain have the same holders, so each part points to a shared group, and takes
/// four bytes for any number of holders. Lookups ignore a retired holder at once, and `sweep` then
/// frees its entries a little at a time.
class Holders {
 public:
  /// Identifies one attachment of a node. Never reused.
  using Holder = std::uint64_t;
  using List = absl::InlinedVector<Holder, 4>;
  /// Receives an item's index, its state (`ok`, `being_written` or `miss`) and its holders. Returns
  /// whether to go on.
  using Visit = absl::FunctionRef<bool(std::size_t, Code, const List&)>;

  explicit Holders(std::size_t parts) : by_part_(parts) {}

  Holder add_holder();
  void retire(Holder holder);
  [[nodiscard]] bool needs_sweep() const { return sweep_.has_value(); }
  void sweep();

  void apply(Holder holder, std::span<const Change> changes);
  void look_up(std::span<const Item> items, Time now, Visit visit);

  /// See `Directory::reserve`. A reservation ends at `expiry`, or when anybody holds the part.
  std::vector<Code> reserve(Holder holder, WriteId write, std::span<const Item> items, Time now,
                            Time expiry);
  void release(Holder holder, WriteId write, std::span<const Item> items);
  /// Ends the reservations of these parts. The code is `ok` if a part was reserved or has a holder,
  /// and otherwise `miss`. Stored parts stay listed until their holders announce the removal.
  std::vector<Code> remove(std::span<const Item> items, Time now);

  void clear();
  [[nodiscard]] std::size_t entries() const;
  [[nodiscard]] std::size_t groups() const { return ids_.size(); }

 private:
  using GroupId = std::uint32_t;
  using Table = KeyTable<GroupId>;
  static constexpr GroupId nobody = Table::vacant;

  /// Either the holders in ascending order and write id 0, or one writer and its write id.
  using Members = std::pair<List, WriteId>;
  struct Group {
    Members members;
    Time expiry;
    std::size_t uses = 0;
  };

  [[nodiscard]] List live_holders(GroupId id) const;
  [[nodiscard]] Code state(GroupId id, Time now) const;
  /// Finds or makes the group with these members. The caller must assign a new group to a key, or
  /// it is never freed.
  GroupId intern(Members members);
  /// False if the table has no memory to grow.
  bool assign(Table& table, const Key& key, GroupId id);

  std::vector<Table> by_part_;
  std::deque<Group> groups_;
  std::vector<GroupId> unused_;
  absl::flat_hash_map<Members, GroupId> ids_;
  absl::flat_hash_set<Holder> live_;
  Holder last_holder_ = 0;
  std::optional<Cursor> sweep_;
  bool sweeps_again_ = false;
};

}  // namespace kvactor::core::cluster
