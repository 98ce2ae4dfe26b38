#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "core/model/item.hpp"
#include "core/observe/operation_counts.hpp"
#include "core/pool/grant.hpp"
#include "kvactor/result.hpp"

// What a tier implements to take part in loads and saves. `TransferPlan` is the other side.

namespace kvactor::core {

/// Keeps some memory in place, and gives it back when it is destroyed, which may be on any thread.
class Lease {
 public:
  Lease() = default;
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  virtual ~Lease() = default;

  /// Whether the memory's owner can take it away regardless, as another process can.
  [[nodiscard]] virtual bool is_revocable() const { return false; }
  /// For a revocable lease: whether all that has been read so far is good. Any thread may ask.
  [[nodiscard]] virtual bool is_intact() const { return true; }
};

/// A lease that does nothing but own `value`, such as a buffer.
template <class T>
std::shared_ptr<Lease> lease_owning(T value) {
  struct Owner final : Lease {
    explicit Owner(T its_value) : owned(std::move(its_value)) {}
    T owned;
  };
  return std::make_shared<Owner>(std::move(value));
}

/// Parts that are ready to be copied: a load reads this memory, and a save fills it.
struct Piece {
  Grant grant;
  /// The transfer holds it until no copy stream touches the memory, however the transfer ends.
  std::shared_ptr<Lease> lease;
  /// Set this if the provider will offer no further piece, not even these parts again, and will
  /// hand no more blocks to the next provider. Only then can a load tell its caller of each layer
  /// as soon as that layer has been copied. A provider with a revocable lease may still pass blocks
  /// on, as long as no layer has been announced. A piece with only some layers may be followed by
  /// pieces with later ones.
  bool is_last = false;
};

/// The blocks that one provider is responsible for, and the calls with which it reports on them. A
/// report is only recorded: the plan acts on it later, so a provider is never called or destroyed
/// from within one. Report only while the plan is making or calling the provider, or in the
/// continuation of a `Transfer::ask`, since nothing else makes the plan look.
class Assignment {
 public:
  virtual ~Assignment() = default;

  /// Whole blocks, in the order of the request. Reports do not change the list.
  [[nodiscard]] virtual const std::vector<Item>& items() const = 0;

  /// Has a piece copied. Several may be in flight. Requires that the provider has been started.
  virtual void offer(Piece piece) = 0;
  /// Gives items their final codes, one for each. No later provider is asked for a settled block,
  /// even if its code is `miss`. To pass a block on, leave it unsettled.
  virtual void settle(std::span<const Item> items, std::span<const Code> codes) = 0;
  /// Has the blocks of these unsettled items counted in `counter` too, if they end as hits.
  virtual void also_count(std::span<const Item> items, Counter& counter) = 0;
  /// The same, in place of the provider's own counter.
  virtual void count_as(std::span<const Item> items, Counter& counter) = 0;
  /// Hands every block that is neither settled nor among `kept` to the next provider at once, so
  /// that it can get ready while this one works.
  virtual void keep_only(std::span<const Item> kept) = 0;
  /// The provider has no piece in flight and expects no answer. It is destroyed, and the blocks
  /// that it has not settled go to the next provider. After the last one they are misses.
  virtual void done() = 0;
  /// Ends the whole transfer. Every block that is not settled gets this code.
  virtual void fail(Code code) = 0;

  void settle_all(std::span<const Item> items, Code code) {
    settle(items, std::vector(items.size(), code));
  }
};

/// One tier's work on one assignment. It provides the memory that the caller's buffers are copied
/// from or to. It touches those buffers itself only through a `BufferAccess`.
///
/// It is made as soon as it has blocks, and may begin to look them up or read ahead. Its destructor
/// cancels whatever is still under way, and waits for nothing. One transfer may make several for
/// the same tier: one each time that blocks are handed to that tier.
class Provider {
 public:
  Provider() = default;
  Provider(const Provider&) = delete;
  Provider& operator=(const Provider&) = delete;
  virtual ~Provider() = default;

  /// Every provider before this one is done, so it may now offer pieces.
  virtual void start() = 0;
  /// The piece has been copied. A source now checks that the bytes were good, and a sink publishes
  /// them. Either then settles the items. A prefetch calls this without having copied anything.
  virtual void copied(Piece piece) = 0;
  /// Where the blocks that it has loaded are counted, if anywhere.
  [[nodiscard]] virtual Counter* hits() const { return nullptr; }
};

/// Where a load gets blocks from.
using Source = Provider;
/// Where a save puts them.
using Sink = Provider;

}  // namespace kvactor::core
