#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "core/model/selection.hpp"
#include "core/model/tally.hpp"
#include "core/transfer/provider.hpp"

namespace kvactor::core {

/// The state machine of one load, prefetch or save. It takes the blocks a batch at a time, and
/// hands them down an ordered list of providers until each block has a code.
///
/// It has no thread and sends no message. Its owner calls `advance` after anything has happened,
/// and runs the copies that `take_copy` gives.
class TransferPlan {
 public:
  struct Providers {
    std::size_t count = 0;
    /// Makes the provider at a place in the list. Null means that it has no part in this transfer.
    std::function<std::unique_ptr<Provider>(std::size_t place, Assignment&)> make;
  };

  using CopyId = std::uint64_t;
  struct Copy {
    CopyId id = 0;
    /// Valid until `copied` or `stop`. Whoever copies it must hold its lease until that has ended.
    const Piece* piece = nullptr;
  };

  /// `selection` must outlive the plan. With `prefetch_bytes` the transfer is a prefetch: pieces
  /// are not copied, and blocks past so many bytes get `no_space`, as they would evict the
  /// prefetch's own first blocks.
  TransferPlan(const Selection& selection, Providers providers,
               std::optional<std::uint64_t> prefetch_bytes = std::nullopt);
  TransferPlan(const TransferPlan&) = delete;
  TransferPlan& operator=(const TransferPlan&) = delete;
  ~TransferPlan();

  /// Acts on what providers have reported. If the transfer is over, it returns the code for `stop`.
  /// Unless `interruption` is `ok`, it starts nothing new and the transfer is over.
  std::optional<Code> advance(Code interruption);

  /// A piece whose copy should begin now, if there is one.
  std::optional<Copy> take_copy();
  void copied(CopyId id);
  /// The transfer's last copy, once that is known, which may be after it has begun. All other
  /// blocks are in place by then, so a layer that this copy has finished is complete for the whole
  /// load.
  [[nodiscard]] std::optional<CopyId> last_copy() const;

  /// Gives `code` to every block that has none, and destroys the providers and the pieces.
  void stop(Code code);

  /// For a transfer that no caller has asked for.
  void count_no_hits() { counts_hits_ = false; }

  [[nodiscard]] Tally& tally() { return tally_; }

 private:
  class Step;
  struct InFlight {
    Step* step = nullptr;
    Piece piece;
  };
  struct Block {
    /// How many of its parts have no code yet.
    std::uint32_t open_parts = 0;
    const Step* owner = nullptr;
    /// See `Assignment::also_count`.
    Counter* second_counter = nullptr;
    bool counts_only_there = false;
  };

  bool next_batch();
  void keep_what_fits(std::vector<Item>& items);
  void assign(std::size_t place, std::vector<Item> items);
  void make_provider(Step& step);
  Block& block_of(const Item& item) { return blocks_[item.block - first_block_]; }

  const Selection& selection_;
  const Providers providers_;
  std::optional<std::uint64_t> prefetch_bytes_;
  bool counts_hits_;
  Tally tally_;
  Code failure_ = Code::ok;

  /// The current batch has the blocks from `first_block_` on, one entry each.
  std::size_t first_block_ = 0;
  std::vector<Block> blocks_;
  /// By their places in the list. Only the first may offer pieces.
  std::list<Step> steps_;
  /// The pieces up to `last_taken_` are being copied, and the later ones wait for `take_copy`.
  std::map<CopyId, InFlight> pieces_;
  CopyId last_offered_ = 0;
  CopyId last_taken_ = 0;
};

}  // namespace kvactor::core
