#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include <absl/functional/function_ref.h>

#include "core/index/key_table.hpp"
#include "core/model/item.hpp"
#include "core/observe/event_feed.hpp"
#include "kvactor/result.hpp"

namespace kvactor::core {

/// What one cache holds and what is being written to it. A part goes
///
///     absent → reserve → confirm → settle → stored → forget → absent
///
/// and every step after `reserve` names the write, so that a late one finds nothing to change.
/// Each call answers with a code for each item.
class Directory {
 public:
  explicit Directory(std::size_t parts, std::shared_ptr<EventFeed> feed = nullptr)
      : by_part_(parts), feed_(std::move(feed)) {}

  /// Enters what a holder had before the directory began. Of two writes of a part, the later
  /// counts.
  void restore(std::span<const Written> stored);

  /// `ok` if the part is stored, or `miss`. A prefix query looks no further than its first miss.
  std::vector<Code> match(std::span<const Item> items, bool stop_at_miss);

  /// `ok`, `being_written` or `miss`.
  std::vector<Code> inspect(std::span<const Item> items);

  /// `ok` if the part is now the write's, `already_stored`, `being_written` or `out_of_resources`.
  std::vector<Code> reserve(WriteId write, std::span<const Item> items);

  /// Frees what the write has reserved and not confirmed.
  void release(WriteId write, std::span<const Item> items);

  /// `ok` where the write still has its reservation, or `voided`.
  std::vector<Code> check(WriteId write, std::span<const Item> items);

  /// Turns `ok` into `voided` where the write has lost its reservation. The rest await `settle`.
  void confirm(WriteId write, std::span<const Item> items, std::span<Code> codes);

  /// Records the holder's answer to a confirmed write: `ok` parts are stored and the others freed.
  /// Turns `ok` into `voided` where the part was removed meanwhile. `confirmed` is what `confirm`
  /// left.
  void settle(WriteId write, std::span<const Item> items, std::span<const Code> confirmed,
              std::span<Code> codes);

  /// Drops what a holder has evicted, unless it has been written again since.
  void forget(std::span<const Written> evicted);

  /// Drops parts in any state: `ok` if there was one, or `miss`.
  std::vector<Code> remove(std::span<const Item> items);

  void clear();

  /// Visits the stored parts at the next `steps` positions. Returns whether any are left.
  bool list(Cursor& cursor, std::size_t steps, absl::FunctionRef<void(const Item&)> visit);
  /// From now on, each part that becomes or stops being stored is noted there, except by `clear`.
  void set_journal(std::deque<Change>* journal) { journal_ = journal; }

  /// Parts in any state.
  [[nodiscard]] std::size_t size() const;

 private:
  /// A write's id and its state, in one number.
  using Entry = std::uint64_t;
  using Table = KeyTable<Entry>;

  void note(const Key& key, std::uint64_t part, BlockEvent::Kind kind);
  void publish();

  std::vector<Table> by_part_;
  std::deque<Change>* journal_ = nullptr;
  std::shared_ptr<EventFeed> feed_;
  /// Those of the call that is running.
  std::vector<BlockEvent> events_;
};

}  // namespace kvactor::core
