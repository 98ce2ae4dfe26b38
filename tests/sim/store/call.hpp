#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "tests/sim/store/sites.hpp"

namespace kvactor::sim::store {

/// Orders what the simulation has seen, also within one virtual instant.
using Moment = std::uint64_t;

/// One call of the API, and the caller's memory for it.
struct Call {
  using Any = std::variant<Operation<Report>, Load, Operation<Epoch>, Operation<Flushed>>;

  OperationKind kind = OperationKind::match;
  Machine* machine = nullptr;
  std::vector<Key> keys{};
  Duration timeout = 10s;
  /// A removal may name only one part.
  std::optional<std::size_t> part{};

  std::size_t number = 0;
  const test::Node* node = nullptr;
  std::vector<std::byte> bytes{};
  Any operation{};
  Moment begun = 0;
  Duration begun_at{};
  /// What its site was like when it began.
  bool began_steady = false;
  std::uint64_t upsets_before = 0;
  std::uint64_t drops_before = 0;

  /// Nothing until it has completed.
  std::optional<Code> code{};
  std::vector<Code> codes{};
  Moment ended = 0;
  Duration ended_at{};

  [[nodiscard]] Site& site() const { return *machine->site; }
  /// Whether no node of its site has been upset since shortly before it began.
  [[nodiscard]] bool has_stayed_steady() const {
    return began_steady && site().upsets.changes == upsets_before;
  }
  [[nodiscard]] bool names(const Key& key) const {
    return kind == OperationKind::reset || std::ranges::count(keys, key) != 0;
  }
};

}  // namespace kvactor::sim::store
