#include "core/transfer/plan.hpp"

#include <deque>

#include "core/model/limits.hpp"
#include "tests/core/copy/plans.hpp"

namespace kvactor::core {
namespace {

using BlockList = std::vector<std::uint32_t>;
using CodeList = std::vector<Code>;
using enum Code;

/// A provider that does nothing by itself: the test makes its reports.
struct Puppet {
  Assignment* assignment = nullptr;
  std::size_t place = 0;
  BlockList assigned;
  bool is_started = false;
  bool is_destroyed = false;
  std::size_t copies = 0;
  Counter hits;

  [[nodiscard]] std::vector<Item> items(const BlockList& blocks) const {
    std::vector<Item> chosen = assignment->items();
    std::erase_if(chosen,
                  [&](const Item& item) { return std::ranges::count(blocks, item.block) == 0; });
    return chosen;
  }
  /// The result expires when nothing holds the piece's lease any more.
  std::weak_ptr<Lease> offer(const BlockList& blocks, bool is_last = false) {
    const auto lease = std::make_shared<Lease>();
    assignment->offer({{items(blocks), {}, {}}, lease, is_last});
    return lease;
  }
  void settle(const BlockList& blocks, Code code) const {
    assignment->settle_all(items(blocks), code);
  }
};

struct PuppetProvider final : Provider {
  explicit PuppetProvider(Puppet& its_puppet) : puppet(its_puppet) {}
  ~PuppetProvider() override { puppet.is_destroyed = true; }
  void start() override { puppet.is_started = true; }
  void copied(Piece /*piece*/) override { ++puppet.copies; }
  [[nodiscard]] Counter* hits() const override { return &puppet.hits; }

  Puppet& puppet;
};

/// A plan for blocks of two parts and 200 bytes, with three providers.
struct PlanRig {
  explicit PlanRig(std::size_t blocks, std::optional<std::uint64_t> prefetch_bytes = {})
      : selection(test::selection_of({{"k", 100}, {"v", 100}}, blocks)),
        plan(selection, {3, std::bind_front(&PlanRig::make, this)}, prefetch_bytes) {}

  std::unique_ptr<Provider> make(std::size_t place, Assignment& assignment) {
    if (place == absent) return nullptr;
    Puppet& puppet = made.emplace_back();
    puppet.assignment = &assignment;
    puppet.place = place;
    for (const Item& item : assignment.items()) {
      if (item.part == 0) puppet.assigned.push_back(item.block);
    }
    return std::make_unique<PuppetProvider>(puppet);
  }

  void goes_on() { REQUIRE_FALSE(plan.advance(ok)); }
  CodeList ends_with(Code code, Code interruption = ok) {
    REQUIRE(plan.advance(interruption) == code);
    plan.stop(code);
    return plan.tally().codes();
  }

  std::optional<std::size_t> absent;
  /// In the order in which the plan has made them.
  std::deque<Puppet> made;
  Selection selection;
  TransferPlan plan;
};

TEST_CASE("each source gets the blocks that those before it lack, and the rest are misses") {
  PlanRig rig(4);
  for (const BlockList& expected : {BlockList{0, 1, 2, 3}, BlockList{1, 2, 3}, BlockList{2, 3}}) {
    rig.goes_on();
    const Puppet& source = rig.made.back();
    CHECK(source.assigned == expected);
    source.settle({expected.front()}, ok);
    source.assignment->done();
  }
  CHECK(rig.ends_with(ok) == CodeList{ok, ok, ok, miss});
  for (const Puppet& source : rig.made) CHECK(source.hits.get() == 1);
}

TEST_CASE("a source that has no part in a transfer is passed over") {
  PlanRig rig(1);
  rig.absent = 0;
  rig.goes_on();
  CHECK((rig.made.size() == 1 && rig.made[0].place == 1 && rig.made[0].is_started));
}

TEST_CASE("a later source gets ready at once, and starts when the earlier one is done") {
  PlanRig rig(3);
  rig.goes_on();
  rig.made[0].assignment->keep_only(rig.made[0].items({1}));
  CHECK(rig.made.size() == 1);
  rig.goes_on();
  CHECK(rig.made[1].assigned == BlockList{0, 2});
  CHECK_FALSE(rig.made[1].is_started);

  // The first could not deliver the block that it had kept.
  rig.made[0].assignment->done();
  CHECK_FALSE(rig.made[0].is_destroyed);
  rig.goes_on();
  CHECK((rig.made[0].is_destroyed && rig.made[1].is_started));
  CHECK(
      (rig.made[2].place == 1 && rig.made[2].assigned == BlockList{1} && !rig.made[2].is_started));
}

TEST_CASE("several pieces are in flight, and each lease lasts until its own copy has ended") {
  PlanRig rig(2);
  rig.goes_on();
  const auto first_lease = rig.made[0].offer({0});
  const auto second_lease = rig.made[0].offer({1}, true);
  const auto first = rig.plan.take_copy().value();
  const auto second = rig.plan.take_copy().value();
  CHECK_FALSE(rig.plan.take_copy());
  CHECK_FALSE(rig.plan.last_copy());
  rig.plan.copied(second.id);
  CHECK((!first_lease.expired() && second_lease.expired()));
  rig.plan.copied(first.id);
  CHECK((first_lease.expired() && rig.made[0].copies == 2));
}

TEST_CASE("a piece completes layers only if no block is left for later") {
  const bool is_last = GENERATE(false, true);
  const bool keeps_all = GENERATE(false, true);
  PlanRig rig(2);
  rig.goes_on();
  const BlockList kept = keeps_all ? BlockList{0, 1} : BlockList{0};
  rig.made[0].assignment->keep_only(rig.made[0].items(kept));
  rig.made[0].offer(kept, is_last);
  rig.goes_on();
  const auto copy = rig.plan.take_copy().value();
  CHECK((rig.plan.last_copy() == copy.id) == (is_last && keeps_all));

  // The later sources turn out to have nothing.
  for (std::size_t later = 1; later < rig.made.size(); ++later) {
    rig.made[later].assignment->done();
    rig.goes_on();
  }
  CHECK((rig.plan.last_copy() == copy.id) == is_last);
}

TEST_CASE("a block is a hit only if every part of it is") {
  PlanRig rig(2);
  rig.goes_on();
  rig.made[0].assignment->settle(rig.made[0].items({0, 1}), CodeList{ok, ok, ok, voided});
  rig.made[0].assignment->done();
  CHECK(rig.ends_with(ok) == CodeList{ok, voided});
  CHECK(rig.made[0].hits.get() == 1);
}

TEST_CASE("a failure or an interruption ends every open block, and gives everything back") {
  const auto [failure, interruption, code] =
      GENERATE(table<Code, Code, Code>({{overloaded, ok, overloaded},
                                        {overloaded, sdk_timeout, sdk_timeout},
                                        {ok, cancelled, cancelled}}));
  PlanRig rig(3);
  rig.goes_on();
  rig.made[0].settle({0}, ok);
  rig.made[0].assignment->keep_only(rig.made[0].items({1}));
  const auto lease = rig.made[0].offer({1});
  rig.goes_on();
  if (failure != ok) rig.made[1].assignment->fail(failure);
  const CodeList expected{ok, code, code};
  const CodeList codes = rig.ends_with(code, interruption);
  CHECK(codes == expected);
  CHECK((lease.expired() && rig.made[0].is_destroyed && rig.made[1].is_destroyed));
}

TEST_CASE("an interruption does not fail a transfer whose blocks are all settled") {
  PlanRig rig(1);
  rig.goes_on();
  rig.made[0].settle({0}, ok);
  rig.made[0].assignment->done();
  CHECK(rig.ends_with(ok, sdk_timeout) == CodeList{ok});
}

TEST_CASE("a long transfer goes a batch at a time, and only the last completes layers") {
  constexpr std::uint32_t per_batch = batch_items / 2;
  PlanRig rig(per_batch + 1);
  rig.goes_on();
  Puppet& first = rig.made[0];
  REQUIRE(first.assigned.size() == per_batch);
  first.offer({0}, true);
  const auto copy = rig.plan.take_copy().value();
  CHECK_FALSE(rig.plan.last_copy());
  rig.plan.copied(copy.id);
  first.assignment->settle_all(first.assignment->items(), ok);
  first.assignment->done();
  rig.goes_on();
  CHECK((rig.made[1].place == 0 && rig.made[1].assigned == BlockList{per_batch}));
  const CodeList codes = rig.ends_with(cancelled, cancelled);
  CHECK((codes[per_batch - 1] == ok && codes[per_batch] == cancelled));
}

TEST_CASE("a prefetch copies nothing, counts no hits, and stops at its share of the pool") {
  PlanRig rig(3, 400);
  rig.goes_on();
  CHECK(rig.made[0].assigned == BlockList{0, 1});
  rig.made[0].offer({0, 1});
  rig.goes_on();
  CHECK((!rig.plan.take_copy() && rig.made[0].copies == 1));
  rig.made[0].settle({0, 1}, ok);
  rig.made[0].assignment->done();
  CHECK(rig.ends_with(ok) == CodeList{ok, ok, no_space});
  CHECK(rig.made[0].hits.get() == 0);
}

}  // namespace
}  // namespace kvactor::core
