#pragma once

#include <deque>
#include <vector>

#include "tests/sim/store/ledger.hpp"

namespace kvactor::sim::store {

/// Makes calls, and watches each for the promises about bytes, answers and buffers.
class Calls {
 public:
  Calls(Story& story, const CacheSpec& spec, Ledger& ledger)
      : story_(story), spec_(spec), ledger_(ledger) {}

  const Call& start(Call given);
  /// Also waits for the call.
  const Call& finish(Call given);
  void cancel(const Call& call);
  [[nodiscard]] const std::vector<Call*>& pending() const { return pending_; }

  /// After each move.
  void look();
  /// Requires that nothing can move until the clock does. Gives the next time to check.
  [[nodiscard]] Duration check_deadlines() const;
  /// Once the last node has stopped.
  void check_ends() const;

 private:
  template <class Visit>
  void for_each_part(Call& call, Visit visit) const;
  Call::Any submit(Call& call) const;
  void complete(Call& call);

  Story& story_;
  const CacheSpec& spec_;
  Ledger& ledger_;
  std::deque<Call> calls_;
  std::vector<Call*> pending_;
};

}  // namespace kvactor::sim::store
