#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <vector>

#include "core/cluster/chosen_holders.hpp"
#include "core/cluster/history.hpp"
#include "core/cluster/holders.hpp"
#include "core/cluster/node.hpp"

namespace kvactor::core::cluster {

/// The leader's state for one cache: the attached nodes, what each holds, and the history of
/// removals. It is soft state: the nodes that attach rebuild it.
class Registry {
 public:
  struct Attachment {
    Profile node;
    /// The node chooses a new id each time that it attaches.
    std::uint64_t id = 0;
    Holders::Holder holder = 0;
    std::uint64_t next_sequence = 0;
    /// Whether a caller on that node has the cache open.
    bool is_used = false;
  };

  /// The answer to `seek`.
  struct Found {
    /// `ok`, `being_written` or `miss` for each item.
    std::vector<Code> codes;
    ChosenHolders holders{};
  };

  Registry(std::vector<std::uint64_t> part_bytes, History history)
      : part_bytes_(std::move(part_bytes)),
        history_(std::move(history)),
        holders_(part_bytes_.size()) {}

  [[nodiscard]] const std::vector<std::uint64_t>& part_bytes() const { return part_bytes_; }
  [[nodiscard]] const History& history() const { return history_; }
  [[nodiscard]] const std::map<NodeId, Attachment>& attachments() const { return attachments_; }
  /// Null if the node is not attached.
  [[nodiscard]] const Attachment* attachment_of(NodeId node) const {
    const auto found = attachments_.find(node);
    return found == attachments_.end() ? nullptr : &found->second;
  }
  [[nodiscard]] Holders& holders() { return holders_; }

  /// Attaches a node, forgets what it announced before, and merges its history. Returns whether the
  /// leader's history has changed.
  bool attach(const Profile& node, std::uint64_t id, const History& history,
              std::uint64_t fresh_id);
  /// See `History::merge`.
  bool merge(const History& history, std::uint64_t fresh_id);
  void detach(NodeId node);
  /// Does nothing for a node that is not attached.
  void set_used(NodeId node, bool is_used);
  [[nodiscard]] bool is_used() const;

  /// Applies a batch of a node's changes. After a gap in the sequence, detaches the node and
  /// returns false.
  bool announce(NodeId node, std::uint64_t sequence, std::uint64_t epoch_id,
                std::span<const Change> changes);

  /// Picks a holder for each item: the reader itself, or else a node on its host, or else any.
  /// `salt` breaks ties, so that readers spread over the holders while one read goes to few nodes.
  Found seek(const Profile& reader, std::span<const Item> items, std::span<const NodeId> avoid,
             std::uint64_t salt, Time now, bool stop_at_miss = false);

  /// Every node that holds any of the items.
  std::set<NodeId> all_holders(std::span<const Item> items, Time now);

  /// Picks the node that stores a chain for a writer without a pool, or returns 0. Keepers come
  /// first, then nodes on the writer's host. Among equals, a node's chance is in proportion to the
  /// size of its pool.
  [[nodiscard]] NodeId home_for(const Profile& writer, std::uint64_t chain) const;

  /// Picks the node whose store serves this one: itself, or else one on its host, or else any.
  /// Returns null if no attached node has a store.
  [[nodiscard]] const Profile* store_node_for(const Profile& reader) const;

  /// Whether the next removal must be recorded even where not every removal is. A later leader has
  /// to know of each run of removals, or the disks that followed the run would seem to have
  /// diverged from the record. It also has to know that a node which left with its blocks has
  /// missed a removal.
  [[nodiscard]] bool must_record_next_removal() const { return run_ == 0 || has_lost_holder_; }
  std::vector<Code> remove(std::span<const Item> items, Time now, std::uint64_t fresh_id);
  void reset(std::uint64_t fresh_id);
  void set_store_position(disk::Mark position) { history_.store_position = position; }

 private:
  std::vector<std::uint64_t> part_bytes_;
  History history_;
  /// The id of the current run of removals, or 0 if this leader has added none since the history
  /// last changed in another way.
  std::uint64_t run_ = 0;
  /// Whether a node with a pool has detached since the last removal.
  bool has_lost_holder_ = false;
  Holders holders_;
  std::map<NodeId, Attachment> attachments_;
  /// The attached nodes that have a store.
  std::set<NodeId> store_nodes_;
  absl::flat_hash_map<Holders::Holder, Profile> profiles_;
};

}  // namespace kvactor::core::cluster
