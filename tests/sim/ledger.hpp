#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tests/sim/fleet.hpp"

namespace kvactor::sim {

/// Orders what the simulation has seen, also within one virtual instant.
using Moment = std::uint64_t;

/// Knows which bytes a load may give. Each write has bytes of its own, which name it.
class Ledger {
 public:
  using Write = std::uint64_t;

  struct Removal {
    /// For messages.
    std::size_t call = 0;
    /// None for a reset.
    std::vector<Key> keys;
    std::vector<bool> parts;
    Moment begun = 0;
    Moment ended = 0;
    /// It binds from its end on, whichever nodes are down or restart. Otherwise it was incomplete,
    /// or a node without a disk may have been out of touch, and it binds only once all have met.
    bool was_whole = false;
    /// For one that was not `ok`, the node that must live until then.
    const test::Node* witness = nullptr;
    /// Whatever else holds, it binds from `answered` on: the loads of the node that was called,
    /// and if it was `ok`, every load from another node.
    const test::Node* caller = nullptr;
    Moment answered = 0;
  };

  struct Reading {
    std::size_t call = 0;
    const test::Node* node = nullptr;
    Moment begun = 0;
    /// The bytes cannot have come from that node's own pool or disk.
    bool is_from_peer = false;
  };

  explicit Ledger(Story& story) : story_(story) {}

  Moment now() { return ++moment_; }

  Write begin_write(std::size_t call);
  void end_write(Write write) { writes_[write].ended = now(); }
  static void fill(std::span<std::byte> bytes, const Key& key, std::size_t part, Write write);

  void removed(Removal removal) { removals_.push_back(std::move(removal)); }
  /// A disk that has lied about its writes may bring back what was erased.
  void forgive_removals() { removals_.clear(); }
  /// All nodes have met, so each removal binds that was `ok`, or whose witness has lived.
  void met(const Fleet& fleet);

  /// `bytes` are the start of a part that a call has loaded.
  void check(std::span<const std::byte> bytes, const Key& key, std::size_t part,
             const Reading& reading) const;

 private:
  struct Written {
    std::size_t call = 0;
    std::optional<Moment> ended{};
  };

  Story& story_;
  Moment moment_ = 0;
  std::vector<Written> writes_;
  std::vector<Removal> removals_;
};

}  // namespace kvactor::sim
