#include "tests/sim/store/simulation.hpp"

#include <algorithm>
#include <array>

#include "core/model/keys.hpp"
#include "core/model/shape.hpp"

namespace kvactor::sim::store {
namespace {

/// All the calls that can be pending need far fewer.
constexpr std::uint64_t most_moves_at_one_time = 200'000;
constexpr std::size_t most_pending = 24;
/// Sites that have stopped still slow each move down.
constexpr std::size_t most_sites = 5;

Key identity_of(const CacheSpec& spec) {
  return core::digest(core::Shape::from(spec)->identity());
}

/// Some of the names are nearly kvactor's.
std::map<std::string, std::vector<std::byte>> foreign_objects(const Key& identity) {
  using namespace core::store;
  const std::string object = ObjectName{1, 1, identity, {}, 1}.text();
  const std::string marker = MarkerName{identity, 1}.text();
  std::map<std::string, std::vector<std::byte>> objects;
  for (const std::string& name :
       {std::string("notes.txt"), fmt::format("{}/{}.old", blocks_folder, object),
        fmt::format("{}/0{}", blocks_folder, object),
        fmt::format("{}/{}.1", markers_folder, marker),
        fmt::format("{}/{}", markers_folder, MarkerName{identity, 0}.text())}) {
    objects[name].assign(100, std::byte{7});
  }
  return objects;
}

}  // namespace

Simulation::Simulation(Story& story, std::uint64_t seed)
    : story_(story), dice_(seed), foreign_(foreign_objects(identity_of(sites_.spec))) {
  sites_.bucket->objects = foreign_;
  sites_.bucket->on_call = std::bind_front(&Simulation::before_call, this);
  sites_.after_move = [this] {
    ++moves_;
    if (std::exchange(last_move_, story_.now()) != story_.now()) moves_at_this_time_ = 0;
    story_.require(++moves_at_this_time_ < most_moves_at_one_time, good_guest,
                   "the actors never come to rest");
    calls_.look();
  };
}

Simulation::~Simulation() {
  sites_.bucket->on_call = nullptr;
  sites_.after_move = nullptr;
}

std::uint64_t Simulation::run() {
  if (sites_.store_bytes) ledger_.spoil(0);
  if (has_many_markers_) add_markers(70 + dice_.below(25));
  start_fresh_site(false);
  start_fresh_site(false);
  if (dice_.one_in(3)) start_fresh_site(true);
  if (dice_.one_in(6)) drill_late_upload();
  if (dice_.one_in(6)) drill_old_listing();
  storm();
  recover();

  // With calls in flight.
  for (int action = 0; action < 8; ++action) act();
  move(dice_.below(100));
  for (Site* site : sites_.running()) {
    for (Machine& machine : site->machines) sites_.shut_down(machine);
  }
  calls_.look();
  calls_.check_ends();
  story_.count("moves", moves_);
  return sites_.history();
}

void Simulation::storm() {
  const Duration longest_pause = dice_.pick({100ms, 1000ms, 4000ms});
  for (auto rounds = dice_.pick({60, 120, 200}); rounds > 0; --rounds) {
    ledger_.look_at(sites_.running());
    faults_.act();
    if (has_many_markers_ && dice_.one_in(100)) add_markers(dice_.pick({10, 40, 70}));
    if (dice_.one_in(150) && faults_.is_store_well() && sites_.ever_added() < most_sites) {
      Site& old = sites_.any_site();
      sites_.retire(old);
      start_fresh_site(old.is_alone);
    }
    if (dice_.one_in(8)) ++first_key_;
    act();
    may_pause_ = true;
    if (dice_.one_in(3)) {
      pass(dice_.one_in(12) ? Ledger::time_to_apply : dice_.up_to(longest_pause));
    } else {
      move(dice_.below(dice_.pick({10, 100})));
      // As if the machines were busy: time passes while messages wait.
      if (dice_.one_in(4)) sites_.clock.skip(dice_.up_to(20ms));
    }
    may_pause_ = false;
  }
}

OperationKind Simulation::pick_kind() {
  using enum OperationKind;
  if (dice_.one_in(removal_odds_)) return remove;
  if (dice_.one_in(reset_odds_)) return reset;
  return dice_.pick({save, save, save, load, load, load, load, flush, flush, match, prefetch});
}

void Simulation::act() {
  const std::vector<Call*>& pending = calls_.pending();
  if (!pending.empty() && dice_.one_in(cancel_odds_)) {
    const Call& call = *pending[dice_.below(pending.size())];
    if (call.machine->takes_calls()) calls_.cancel(call);
    return;
  }
  Site& site = sites_.any_site();
  if (pending.size() >= most_pending || std::ranges::none_of(site.machines, &Machine::takes_calls))
    return;
  Call call{pick_kind(), &sites_.any_caller(site)};
  call.timeout =
      dice_.one_in(haste_odds_) ? dice_.up_to(50ms) : dice_.pick({300ms, 2000ms, 8000ms});
  if (call.kind != OperationKind::flush && call.kind != OperationKind::reset) {
    call.keys.resize(1 + dice_.below(call.kind == OperationKind::remove ? 3 : 6));
    std::uint64_t low = first_key_ + dice_.below(key_span_);
    for (Key& key : call.keys) key = {0, low++};
  }
  if (call.kind == OperationKind::remove && dice_.one_in(5)) {
    call.part = dice_.below(sites_.spec.parts.size());
  }
  calls_.start(std::move(call));
}

test::SimBucket::Fault Simulation::before_call(test::SimBucket::Call call,
                                               const std::string& name) {
  using Action = test::SimBucket::Call;
  story_.require(!foreign_.contains(name), good_guest, "{} is not kvactor's, and was used", name);
  if (is_adding_markers_) return test::SimBucket::Fault::none;
  if (may_pause_ && dice_.one_in(pause_odds_)) pause_call();
  if (call == Action::create || call == Action::erase) {
    const char* const verb = call == Action::create ? "made" : "erased";
    story_.tell("{} is {}", name, verb);
    if (name.starts_with(core::store::markers_folder) || name.ends_with(".blocks")) {
      story_.count(fmt::format("store: {} {}", name.substr(name.rfind('.') + 1), verb));
    }
  }
  return faults_.fate_of(call, name);
}

/// A store I/O actor has a thread of its own, so anything may happen between two of its calls.
void Simulation::pause_call() {
  may_pause_ = false;
  const bool is_slow = dice_.one_in(30);
  story_.tell("a call to the store is held up");
  story_.count(is_slow ? "store fault: slow call" : "store fault: pause between calls");
  if (is_slow) faults_.change_store(1);
  for (auto rounds = dice_.below(is_slow ? 10 : 3); rounds > 0; --rounds) {
    if (is_slow || dice_.one_in(4)) act();
    is_slow ? pass(dice_.up_to(6s)) : move(dice_.below(200));
  }
  if (has_many_markers_ && dice_.one_in(100)) add_markers(40);
  if (is_slow) faults_.change_store(-1);
  story_.tell("the call to the store goes on");
  may_pause_ = true;
}

void Simulation::add_markers(std::uint64_t count) {
  if (sites_.bucket->is_down) return;
  story_.tell("another cluster adds {} markers", count);
  is_adding_markers_ = true;
  const Key identity = identity_of(sites_.spec);
  core::store::KnownLog& known = own_logs_[identity];
  known.is_in_doubt = true;
  Status status = read_logs(*sites_.bucket, own_logs_, {}).status();
  const core::store::Position end = own_logs_[identity].log->end();
  const std::uint64_t log = end.count == 0 ? dice_.bits() | 2U : end.id;
  const auto items = std::make_shared<std::vector<core::Item>>(1, core::Item{{UINT64_MAX, 0}});
  for (std::uint64_t number = end.count + 1; status && number <= end.count + count; ++number) {
    const std::string bytes =
        core::store::Marker{identity, {number, log}, 0, 0, {{number, items}}}.encode();
    status = sites_.bucket->create(core::store::markers_folder,
                                   core::store::MarkerName{identity, number}.text(),
                                   std::array{std::as_bytes(std::span(bytes))}, {});
  }
  if (status) status = read_logs(*sites_.bucket, own_logs_, {}).status();
  if (status && needs_compaction(own_logs_[identity]) && dice_.one_in(2)) {
    status = compact(*sites_.bucket, identity, own_logs_[identity], {});
  }
  story_.require(status.ok(), heals, "the markers cannot be used: {}", status.message());
  is_adding_markers_ = false;
}

void Simulation::move(std::uint64_t moves) {
  while (moves-- > 0 && sites_.clock.step()) continue;
}

void Simulation::pass(Duration time) {
  const Duration end = story_.now() + time;
  while (true) {
    sites_.clock.run_until_idle();
    const Duration next = std::min(calls_.check_deadlines(), end);
    if (story_.now() >= end) return;
    sites_.clock.advance(next - story_.now());
  }
}

bool Simulation::pass_until(Duration longest, const std::function<bool()>& holds) {
  for (const Duration end = story_.now() + longest; !holds(); pass(500ms)) {
    if (story_.now() >= end) return false;
  }
  return true;
}

}  // namespace kvactor::sim::store
