#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "core/eviction/adaptive/forecast.hpp"
#include "core/eviction/adaptive/history.hpp"
#include "core/eviction/adaptive/life_table.hpp"
#include "core/eviction/policy.hpp"

namespace kvactor::core::adaptive {

/// Learns what each cache's hints are worth. Neither value of a hint means anything in advance.
///
/// One block near the end of a request is its probe, and the request counts as continued when that
/// block returns. A hint is trusted while its requests are continued significantly more or less
/// often than the other requests of the same cache. Its blocks then have a forecast of their own.
/// All other blocks have the general forecast, which never sees a hint.
class Hints {
 public:
  explicit Hints(const Forecast& general) : general_(general) {}
  Hints(const Hints&) = delete;
  Hints& operator=(const Hints&) = delete;

  /// Returns `no_hint` if the request's cache gives no hints, or if every id is taken.
  HintId id_of(const Request& request, Clock now);
  /// Whether the request, which has an id, should get a probe. Ranks that save their own parts of
  /// one request get one probe between them, since their returns are a single observation.
  bool admit_probe(const Request& request);
  /// Drops what has been learned of the cache's hints. Their ids stay taken while ghosts have them.
  void forget_cache(CacheId cache);

  [[nodiscard]] bool is_trusted(HintId id) const { return hints_[id].is_trusted; }
  [[nodiscard]] const Forecast& forecast(HintId id) const {
    return is_trusted(id) ? hints_[id].model->forecast : general_;
  }
  /// The hint whose requests are continued more often, or `one` if they are not known to differ.
  [[nodiscard]] HintId more_promising(HintId one, HintId other) const {
    return hints_[other].lift > hints_[one].lift ? other : one;
  }

  /// These four accompany the calls of the same names on the general `LifeTable`.
  void wait(const Ghost& ghost);
  void reuse(const Ghost& ghost);
  void censor(const Ghost& ghost);
  void tick();

  /// Fades the evidence by `factor`, and judges each hint anew. Requires a fitted general forecast.
  void fit(double factor, double request_blocks);

 private:
  /// What has been learned about the blocks that carry one hint.
  struct Model {
    explicit Model(Clock now) : table(now) {}

    LifeTable table;
    Forecast forecast;
  };
  struct Hint {
    /// Empty if the id is unused.
    std::optional<CacheId> cache{};
    /// Empty for the cache's requests without a hint. Those are only there to be compared with, so
    /// they have no model and are never trusted.
    std::optional<bool> reuse{};
    std::unique_ptr<Model> model{};
    /// How many waiting ghosts have this id. Without any, the id is given up.
    std::size_t ghosts = 0;
    bool is_trusted = false;
    /// How often its requests are continued, relative to all of its cache. 1 unless it is trusted.
    double lift = 1;
  };
  /// The rank that was the first to save a recent request.
  struct Saver {
    std::uint64_t chain = 0;
    std::uint32_t part = 0;
  };
  struct Probes {
    explicit Probes(Clock now) : table(now) {}

    /// Has a hint's id in the place of a kind, and counts requests in the place of blocks.
    LifeTable table;
    /// Indexed by a hash of the chain's last key.
    std::array<Saver, 1024> savers{};
  };

  void judge(HintId id);

  const Forecast& general_;
  std::array<Hint, hint_ids> hints_;
  /// Null until the first hint, so that traffic without hints pays nothing for them.
  std::unique_ptr<Probes> probes_;
};

}  // namespace kvactor::core::adaptive
