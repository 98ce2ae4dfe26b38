#pragma once

#include <cstdint>

#include "core/store/markers.hpp"
#include "tests/sim/store/calls.hpp"
#include "tests/sim/store/faults.hpp"

namespace kvactor::sim::store {

/// The seeds that are multiples of this are about the store.
inline constexpr std::uint64_t seed_stride = 6;

/// One seed's run: two clusters, and sometimes a runtime outside them, share a store through a
/// storm of calls and faults, and then recover.
class Simulation {
 public:
  Simulation(Story& story, std::uint64_t seed);
  Simulation(const Simulation&) = delete;
  Simulation& operator=(const Simulation&) = delete;
  ~Simulation();

  /// Returns the digest of its history, unless a promise is broken.
  std::uint64_t run();

 private:
  void storm();
  /// Makes or cancels one call.
  void act();
  OperationKind pick_kind();
  test::SimBucket::Fault before_call(test::SimBucket::Call call, const std::string& name);
  void pause_call();
  /// As one more cluster would, with removals of blocks that nobody has.
  void add_markers(std::uint64_t count);
  void move(std::uint64_t moves);
  /// Lets time pass, and checks each deadline as it comes.
  void pass(Duration time);
  /// Returns false if it still does not hold after `longest`.
  bool pass_until(Duration longest, const std::function<bool()>& holds);

  // These are in drills.cpp.
  /// Starts a new site. If the store is well, that must hit what has been flushed.
  void start_fresh_site(bool is_alone);
  void drill_old_listing();
  void drill_late_upload();
  void drill_save_after_removal(Site& site);
  void recover();
  void check_store();
  void check_quiet();
  std::vector<Key> new_keys();
  void require_ok(const Call& call) const;

  Story& story_;
  Dice dice_;
  Sites sites_{story_, dice_};
  Ledger ledger_{story_};
  Calls calls_{story_, sites_.spec, ledger_};
  Faults faults_{story_, dice_, sites_, ledger_};

  const std::uint64_t haste_odds_ = dice_.pick({0, 0, 10});
  const std::uint64_t removal_odds_ = dice_.pick({4, 10, 30});
  const std::uint64_t reset_odds_ = dice_.pick({0, 0, 25, 100});
  const std::uint64_t cancel_odds_ = dice_.pick({0, 8, 30});
  const std::uint64_t pause_odds_ = dice_.pick({0, 4, 20});
  const bool has_many_markers_ = !sites_.store_bytes && dice_.one_in(3);
  /// The storm's calls name so many keys from `first_key_` on, which creeps up.
  const std::uint64_t key_span_ = dice_.pick({4, 12, 40});
  std::uint64_t first_key_ = 0;
  /// The `high` of the last drill's keys. The storm's keys have 0.
  std::uint64_t last_drill_ = 0;

  /// The objects that are not kvactor's.
  std::map<std::string, std::vector<std::byte>> foreign_;
  core::store::KnownLogs own_logs_;
  bool is_adding_markers_ = false;
  /// No call that waits is on the stack, so a call to the store may be held up.
  bool may_pause_ = false;
  std::uint64_t moves_ = 0;
  std::uint64_t moves_at_this_time_ = 0;
  Duration last_move_{};
};

}  // namespace kvactor::sim::store
