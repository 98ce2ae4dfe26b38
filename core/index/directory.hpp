#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <absl/functional/function_ref.h>

#include "core/index/key_table.hpp"
#include "core/model/item.hpp"
#include "core/observe/event_feed.hpp"
#include "kvactor/result.hpp"

namespace kvactor::core {

/// A node's index of one cache: which parts are stored, and which are being written. It has no
/// block data, and the cache's meta lookup actor owns it. A part's life is
///
///     absent → reserve → confirm → settle → stored → forget → absent
///
/// Every step after `reserve` names the write, so that a late step finds nothing to change. Each
/// call answers with a code for each item.
class Directory {
 public:
  explicit Directory(std::size_t parts, std::shared_ptr<EventFeed> feed = nullptr)
      : by_part_(parts), feed_(std::move(feed)) {}

  /// Adds the parts that storage already had when the directory was made. If a part is listed
  /// twice, the later entry wins.
  void restore(std::span<const Written> stored);

  /// `ok` if the part is stored, or `miss`. With `stop_at_miss`, the items after the first miss are
  /// not looked up, and are `miss` too.
  std::vector<Code> match(std::span<const Item> items, bool stop_at_miss);

  /// `ok`, `being_written` or `miss`.
  std::vector<Code> inspect(std::span<const Item> items);

  /// Reserves absent parts for the write. Each code is `ok`, `already_stored`, `being_written` or
  /// `out_of_resources`.
  std::vector<Code> reserve(WriteId write, std::span<const Item> items);

  /// Frees what the write has reserved and not confirmed. Returns whether that has made a part
  /// stored, as `adopt` says.
  bool release(WriteId write, std::span<const Item> items);

  /// `ok` where the write still has its reservation, or `voided`.
  std::vector<Code> check(WriteId write, std::span<const Item> items);

  /// Confirms the items whose code is `ok`, which then await `settle`. Changes the code to `voided`
  /// where the write has lost its reservation.
  void confirm(WriteId write, std::span<const Item> items, std::span<Code> codes);

  /// Records storage's answer to a confirmed write: parts whose code is `ok` become stored, and the
  /// others are freed. Changes `ok` to `voided` where the part was removed meanwhile. `confirmed`
  /// has the codes as `confirm` left them.
  void settle(WriteId write, std::span<const Item> items, std::span<const Code> confirmed,
              std::span<Code> codes);

  /// Drops the parts that storage has evicted, except those that have been written again since.
  void forget(std::span<const Written> evicted);

  /// Adds the parts that storage has found on a disk. One that is being written is added only if
  /// that write fails.
  void adopt(std::span<const Written> found);

  /// Drops parts in any state: `ok` if there was one, or `miss`.
  std::vector<Code> remove(std::span<const Item> items);

  void clear();

  /// Visits the stored parts in the next `steps` table positions. Returns whether positions remain.
  bool list(Cursor& cursor, std::size_t steps, absl::FunctionRef<void(const Item&)> visit,
            bool with_reserved = false);
  /// From now on, appends to `journal` each part that becomes or stops being stored. `clear`
  /// appends nothing.
  void set_journal(std::deque<Change>* journal) { journal_ = journal; }

  /// The number of parts, in any state.
  [[nodiscard]] std::size_t size() const;

 private:
  /// A write's id and its state, in one number.
  using Entry = std::uint64_t;
  using Table = KeyTable<Entry>;

  /// Ends a write's hold on a part that it has not stored.
  void give_up(Table& table, const Key& key, std::uint64_t part);
  void note(const Key& key, std::uint64_t part, BlockEvent::Kind kind);
  void publish();

  std::vector<Table> by_part_;
  /// By key and part: the write whose copy `adopt` was given while the part was being written.
  std::map<std::pair<Key, std::uint64_t>, WriteId> found_meanwhile_;
  std::deque<Change>* journal_ = nullptr;
  std::shared_ptr<EventFeed> feed_;
  /// The events of the current call, which `publish` sends to the feed.
  std::vector<BlockEvent> events_;
};

}  // namespace kvactor::core
