#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "core/eviction/adaptive/forecast.hpp"
#include "core/eviction/adaptive/history.hpp"
#include "core/eviction/adaptive/life_table.hpp"
#include "core/eviction/policy.hpp"

namespace kvactor::core::adaptive {

/// Learns what each cache's hints are worth. Neither value of a hint means anything in advance.
///
/// One block near the end of each request is its probe, and the request counts as continued when
/// that block returns. A hint is trusted while its requests are continued significantly more or
/// less often than the others. Its blocks then have a forecast of their own. All other blocks have
/// the general forecast, which never sees a hint.
class Hints {
 public:
  explicit Hints(const Forecast& general) : general_(general) {}

  /// Returns `no_hint` if the request has none, or if every id is taken.
  HintId id_of(const Request& request, Clock now);
  /// Whether the request should get a probe. Ranks that save their own parts of one request get one
  /// between them, since their returns are a single observation.
  bool admit_probe(const Request& request);

  [[nodiscard]] bool is_trusted(HintId id) const { return hints_[id] && hints_[id]->is_trusted; }
  [[nodiscard]] const Forecast& forecast(HintId id) const {
    return is_trusted(id) ? hints_[id]->forecast : general_;
  }
  /// The hint with which a new block of this kind is worth more, or `one` if they are equal.
  [[nodiscard]] HintId better(Kind kind, HintId one, HintId other) const {
    return forecast(other).worth(kind, 0) > forecast(one).worth(kind, 0) ? other : one;
  }

  /// These four accompany the calls of the same names on the general `LifeTable`.
  void wait(const Ghost& ghost);
  void reuse(const Ghost& ghost);
  void censor(const Ghost& ghost);
  void tick();

  /// Fades the evidence by `factor`, and judges each hint anew. Requires a fitted general forecast.
  void fit(double factor, double request_blocks);

 private:
  struct Hint {
    Hint(const Request& request, Clock now)
        : cache(request.cache), reuse(*request.reuse), table(now) {}

    CacheId cache;
    bool reuse;
    LifeTable table;
    Forecast forecast;
    /// How many ghosts wait in `table`. Without any, the hint's id is given up.
    std::size_t ghosts = 0;
    bool is_trusted = false;
  };
  /// The first rank that saved a recent request.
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

  const Forecast& general_;
  /// Indexed by id. Like `probes_`, each is allocated when it is first needed.
  std::array<std::unique_ptr<Hint>, hint_ids> hints_;
  std::unique_ptr<Probes> probes_;
};

}  // namespace kvactor::core::adaptive
