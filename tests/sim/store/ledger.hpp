#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "tests/sim/store/call.hpp"

namespace kvactor::sim::store {

/// Knows which bytes a load may give, and which blocks the store must have. The bytes of each save
/// name that call.
class Ledger {
 public:
  /// A site that nothing disturbs applies a marker within this time.
  static constexpr Duration time_to_apply = 3s;
  /// Whatever happens, nothing that was removed is read from the store after this time.
  static constexpr Duration time_to_stop_reading = 30s;

  explicit Ledger(Story& story) : story_(story) {}

  Moment now() { return ++moment_; }
  static void fill(std::span<std::byte> bytes, const Key& key, std::size_t part, std::size_t call);

  void begin(const Call& call);
  void end(const Call& call);
  /// `bytes` are a part that the call has loaded.
  void check(const Call& load, const Key& key, std::size_t part,
             std::span<const std::byte> bytes) const;

  /// Binds the sites that have settled to the removals that they have had time for.
  void look_at(std::span<Site* const> sites);
  [[nodiscard]] bool is_every_removal_applied(std::span<Site* const> sites) const;
  /// The site is about to start, with no blocks or with a store that answers. So it must not serve
  /// what has been removed so far.
  void bind_starting(const Site& site);

  /// The store may have lost any block so far. This spares only keys with a greater `high`.
  void spoil(std::uint64_t high) { spoiled_ = high; }
  /// The markers are gone, so no removal binds that has begun before the nodes have noticed that.
  void forgive_removals() { forgiven_until_ = story_.now() + time_to_apply; }
  /// The blocks that were flushed, and that nothing can have removed since.
  [[nodiscard]] std::set<Key> flushed_keys() const;

 private:
  struct Removal {
    const Call* call = nullptr;
    /// When its marker was in the store, if one ever will be.
    std::optional<Duration> over_at{};
    /// False if it may have come to nothing.
    bool is_certain = false;
    /// From then on, that site's loads must obey it.
    std::map<const Site*, Moment> binds{};
    /// The sites that have applied it, each with the count of its upsets then. After another upset
    /// a site may have forgotten its position, and apply the marker again.
    std::map<const Site*, std::uint64_t> applied{};

    [[nodiscard]] bool is_applied_by(const Site* site) const {
      const auto found = applied.find(site);
      return found != applied.end() && found->second == site->upsets.changes;
    }
  };
  struct Saved {
    const Call* call = nullptr;
    /// Its keys that no earlier removal can still strike.
    std::set<Key> clear_keys{};
    std::size_t removals_before = 0;
    bool is_flushed = false;
  };

  void bind(Removal& removal, const Site& site, bool has_applied);
  void end_removal(const Call& call);
  void end_flush(const Call& flush);
  [[nodiscard]] const char* why_bound(const Removal& removal, const Call& load, const Call& save,
                                      const Key& key) const;

  Story& story_;
  Moment moment_ = 0;
  std::vector<Removal> removals_;
  /// By the call's number.
  std::map<std::size_t, Saved> saves_;
  /// When a site first asked for a block. Before then, no other site's bytes can be in its tiers.
  std::map<std::pair<const Site*, Key>, Duration> first_wanted_;
  std::optional<std::uint64_t> spoiled_;
  Duration forgiven_until_ = -1s;
};

}  // namespace kvactor::sim::store
