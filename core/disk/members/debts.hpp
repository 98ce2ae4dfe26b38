#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "core/disk/catalog.hpp"
#include "core/disk/members/label.hpp"

namespace kvactor::core::disk {

/// Keeps track of the removals and resets that are not yet durable on each disk of the label.
///
/// For a disk that is not in use, they become a debt in the label, which the other disks store.
/// A disk that returns to the same process applies the removals that it has missed. If they were
/// too many, or the process is another, it drops that cache. Either way it serves nothing of the
/// cache before that, and the debt ends only once its erasures are durable.
///
/// Disks are named by their ids.
class Debts {
 public:
  /// For each disk: the most removed parts that are remembered, and the most caches with a debt.
  static constexpr std::size_t max_items = 32'768;
  static constexpr std::size_t max_debts = 256;

  /// What a disk must erase of a cache.
  struct Catchup {
    bool drops_all = false;
    std::vector<Item> removed{};
  };

  explicit Debts(std::uint64_t seed) : random_(seed) {}

  [[nodiscard]] const Label& label() const { return label_; }
  [[nodiscard]] LabelFile label_for(std::uint64_t disk) const { return {disk, tier_id_, label_}; }
  /// Rises with each change of the label.
  [[nodiscard]] std::uint64_t version() const { return version_; }

  /// Takes a folder that has been opened into the label, and gives its id.
  std::uint64_t arrive(const std::string& place, const std::optional<LabelFile>& own,
                       const std::map<Key, Holdings>& holdings);
  void leave(std::uint64_t disk);
  /// Whether there is a tier already, and this folder was not last used in it.
  [[nodiscard]] bool is_stranger(const std::optional<LabelFile>& own) const;
  /// Whether a disk that is not forgotten has been at this place.
  [[nodiscard]] bool is_known(const std::string& place) const;
  /// The places of the disks that are neither in use nor forgotten.
  [[nodiscard]] std::vector<std::string> away() const { return label_.members.away(in_use_); }

  /// The disks in use have applied this to their catalogs, and the others have missed it.
  void add(const Key& identity, const Catchup& change);
  /// Makes a disk drop the cache, whatever it has missed.
  void demand_drop(std::uint64_t disk, const Key& identity);

  /// Whether the disk must `catch_up` before it serves the cache.
  [[nodiscard]] bool is_behind(std::uint64_t disk, const Key& identity) const;
  /// Whether it is so far behind that it will keep nothing of the cache.
  [[nodiscard]] bool must_drop(std::uint64_t disk, const Key& identity) const;
  /// The caller applies the result to the disk's catalog.
  Catchup catch_up(std::uint64_t disk, const Key& identity);
  /// Whether the disk has missed a removal that is not durable there yet.
  [[nodiscard]] bool has_debt(std::uint64_t disk, const Key& identity) const;
  /// Whether it has caught up on a debt, which a durable commit would end.
  [[nodiscard]] bool needs_sync(std::uint64_t disk) const;
  /// A durable commit has begun, and that commit has succeeded.
  void syncing(std::uint64_t disk);
  void synced(std::uint64_t disk);

 private:
  enum class Stage : std::uint8_t { missed, applied, syncing };
  struct Pending {
    Catchup catchup;
    Stage stage = Stage::applied;
    /// The debt that this process has recorded for it, or 0.
    std::uint64_t debt = 0;
  };
  struct Account {
    /// By identity.
    std::map<Key, Pending> caches;
    std::size_t items = 0;
    /// The caches that its folder had when it was opened.
    std::set<Key> held;
  };

  [[nodiscard]] bool is_in_use(std::uint64_t disk) const;
  [[nodiscard]] const Pending* find(std::uint64_t disk, const Key& identity) const;
  std::uint64_t fresh_id();
  void inherit_debts(std::uint64_t disk, const std::string& place);
  void take_over_debts(std::uint64_t disk);
  void record(std::uint64_t disk, const Key& identity, Pending& pending);
  std::size_t pay(std::uint64_t disk, const Key& identity);

  std::mt19937_64 random_;
  Label label_;
  /// 0 until the first disk has arrived.
  std::uint64_t tier_id_ = 0;
  std::uint64_t version_ = 0;
  std::vector<cluster::Disk> in_use_;
  std::map<std::uint64_t, Account> accounts_;
  /// The caches that have had a removal or reset, which any disk that becomes known has missed.
  std::set<Key> changed_;
};

}  // namespace kvactor::core::disk
