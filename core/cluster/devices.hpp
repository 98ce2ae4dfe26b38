#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/cluster/node.hpp"
#include "kvactor/result.hpp"
#include "kvactor/units.hpp"

// What a cluster needs from the machine. `backends` implements these, and tests replace them.

namespace kvactor::core::cluster {

/// Who leads, as far as this node can tell.
struct Leadership {
  bool is_mine = false;
  /// The leader's address, if another node leads.
  std::string address{};
  /// If another node leads: whether this one could take its place.
  bool can_lead = false;

  // The rest is set only if this node leads.

  /// Differs from the last result's if another node may have led in between.
  std::uint64_t term = 0;
  /// Whether it is certain, right now, that no other node has been elected since this term began.
  /// Any thread may call it, and it does not block. It is null if the lead cannot be taken away.
  std::function<bool()> is_held{};
  /// The silent leader that this election has replaced, or 0. That node may still have blocks.
  NodeId deposed = 0;
};

/// How a node takes part in an election. Each value names a call of `Election`.
enum class Stance : std::uint8_t { abstain, poll, challenge };

/// Chooses the leader. One thread at a time calls it.
class Election {
 public:
  /// Resigns, if this node leads. This takes a bounded time.
  virtual ~Election() = default;

  /// Takes the lead if it is free and this node is eligible, or keeps it. May block for a bounded
  /// time. A failure says why the leader is unknown, and changes nothing for the caller.
  virtual Result<Leadership> poll() = 0;
  /// Like `poll`, but also takes the lead from a leader that has stopped polling. An election that
  /// ends such a lead by itself, or that cannot end it, has nothing to add.
  virtual Result<Leadership> challenge() { return poll(); }
  /// Gives the lead up if this node has it, and says who leads. It fails if nobody is known to.
  virtual Result<Leadership> abstain() = 0;
  /// Makes the current `poll` return soon, and every later one at once. Any thread may call this.
  virtual void interrupt() {}
};

/// A store of small named records that outlive the process: files in a folder, or keys in etcd. Its
/// calls block, and only one thread at a time may make them.
class Records {
 public:
  virtual ~Records() = default;

  /// Empty if there is no such record.
  virtual Result<std::string> read(const std::string& name) = 0;
  /// Replaces a record atomically and durably. Where two nodes can write at once, as a leader and
  /// the one that it has replaced can, this must be the record that was read last, and the call
  /// fails if it has changed since.
  virtual Status write(const std::string& name, const std::string& bytes) = 0;
};

/// Where a node keeps what its cluster must remember.
struct RecordDevices {
  /// The store that every leader of the cluster shares. Only the leader uses it.
  std::shared_ptr<Records> cluster{};
  /// Whether `cluster` suits records that change with every removal. If not, a history is recorded
  /// without its log, and only when a node would otherwise not notice that it is behind.
  bool keeps_removed_keys = false;

  struct Folder {
    /// Null for a disk that is away at the start.
    std::shared_ptr<Records> records;
    /// See `Disk`.
    std::string place;
  };
  /// The folders of the node's disk tier.
  std::vector<Folder> disks{};
};

}  // namespace kvactor::core::cluster
