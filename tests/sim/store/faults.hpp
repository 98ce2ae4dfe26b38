#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "tests/sim/store/ledger.hpp"

namespace kvactor::sim::store {

/// What goes wrong in the store and in the sites. Each seed has about a third of the kinds, and
/// some have none.
class Faults {
 public:
  Faults(Story& story, Dice& dice, Sites& sites, Ledger& ledger);

  /// Perhaps starts a fault, and ends those whose time is up. It may wait for a node.
  void act();
  /// Decides what becomes of one call to the store.
  test::SimBucket::Fault fate_of(test::SimBucket::Call call, const std::string& name);
  /// Ends every fault, and starts every machine that is down.
  void end_all();
  /// Whether the store answers every call as it should.
  [[nodiscard]] bool is_store_well() const { return store_faults_ == 0; }
  /// A fault of the whole store begins or ends.
  void change_store(int by);

 private:
  enum class Kind : std::uint8_t {
    refused_calls,
    lost_answers,
    repeated_creates,
    flipped_bits,
    store_down,
    store_lost,
    store_hangs,
    damaged_object,
    damaged_marker,
    emptied_store,
    crash,
    shutdown,
    outage,
    freeze,
    stalled_store_actor,
    partition,
    leader_change,
  };

  void begin(Kind kind, Machine& machine);
  /// Tells of a fault, and has `undo` called after a while.
  void last(const char* name, const std::string& where, std::function<void()> undo);
  /// The same for one that troubles a site.
  void trouble(const char* name, Machine& machine, Trouble& trouble, std::function<void()> undo);
  void misbehave(const char* name, test::SimBucket::Fault fault);
  void stall(const char* name, Machine& machine, const char* actor);
  void stop_site(Site& site);
  void damage(bool is_marker);
  void empty_store();

  Story& story_;
  Dice& dice_;
  Sites& sites_;
  Ledger& ledger_;
  std::vector<Kind> kinds_;
  std::uint64_t odds_;
  std::multimap<Duration, std::function<void()>> undos_;
  int store_faults_ = 0;
  /// The faults that calls may meet now, each with its odds.
  std::multimap<test::SimBucket::Fault, std::uint64_t> call_faults_;
  /// A marker that is read wrongly twice counts as damaged, which is a fault of its own.
  std::set<std::string> flipped_markers_;
};

}  // namespace kvactor::sim::store
