#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include <absl/functional/function_ref.h>

#include "core/model/item.hpp"

namespace kvactor::core {

/// Names a part in the pool. Ids are small, dense and reused.
using EntryId = std::uint32_t;
inline constexpr EntryId no_entry = std::numeric_limits<EntryId>::max();

/// One request of the engine, as seen in its save or its write session.
struct Request {
  CacheId cache = 0;
  /// All its blocks in order, skipped ones too.
  std::span<const Item> chain;
  /// For each item of the chain, its entry or `no_entry`.
  std::span<const EntryId> entries;
  /// How many leading blocks the request did not have to store.
  std::size_t known_blocks = 0;
  /// The caller's hint, if it gave one: whether a later request will continue this one.
  std::optional<bool> reuse{};
};

/// Decides which parts leave the pool first. One policy serves all the caches of a node.
class Policy {
 public:
  virtual ~Policy() = default;

  virtual void insert(EntryId entry) = 0;
  virtual void erase(EntryId entry) = 0;

  /// Called once for each request, after its blocks are stored. This is what a policy learns from.
  virtual void record_request(const Request& request) = 0;

  /// Says that these entries, in chain order, are about to be used and should not be evicted next.
  /// One request may cause several such calls. `no_entry` stands for a part that is not in the
  /// pool.
  virtual void protect(std::span<const EntryId> chain) = 0;

  /// Says that the number is being given to a new cache, to which nothing learned of it applies.
  virtual void forget_cache(CacheId /*cache*/) {}

  /// The hits to expect of the entry for each request that it is kept, if the policy can tell.
  [[nodiscard]] virtual std::optional<float> worth(EntryId /*entry*/) const { return std::nullopt; }

  /// Offers entries for eviction, the least valuable first, until `visit` returns false. `visit`
  /// may erase the entry that it is given.
  virtual void offer_victims(absl::FunctionRef<bool(EntryId)> visit) = 0;
};

/// The values of `memory.policy`.
inline constexpr std::array<std::string_view, 2> policy_names{"lru", "adaptive"};

/// Requires one of `policy_names`.
std::unique_ptr<Policy> make_policy(std::string_view name);

}  // namespace kvactor::core
