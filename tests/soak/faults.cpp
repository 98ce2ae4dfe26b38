#include "tests/soak/faults.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

namespace kvactor::soak {
namespace {

using State = Process::State;

/// The leader is only frozen after this share of the run, so that its growth can be judged too.
constexpr double mortal_leader_share = 0.5;

const char* name_of(Copy copy) {
  return copy_names.at(static_cast<std::size_t>(copy));
}

}  // namespace

Faults::Faults(const Settings& settings, std::deque<Process>& processes, Outcome& outcome)
    : settings_(settings), processes_(processes), outcome_(outcome), random_(settings.seed) {
  next_ = next_trap_ = settings.pause;
}

void Faults::heal(Seconds now) {
  for (std::size_t index = 0; index < node_count; ++index) {
    Process& process = processes_[index];
    if (now < returns_.at(index)) continue;
    if (std::exchange(die_frozen_.at(index), false) && process.state() == State::frozen) {
      note(now, "kill", process, false);
      ++outcome_.copy_freezes[name_of(process.board().trapped_copy)]["killed"];
      process.kill();
    }
    if (process.state() == State::down) process.start(random_.next());
    if (process.state() == State::frozen) process.thaw();
  }
}

void Faults::strike(Seconds now) {
  if (now < next_) return;
  Process& victim = draw_victim();
  const bool leads = victim.leads();
  const bool is_mortal =
      !victim.role().lasts && (!leads || now < mortal_leader_share * settings_.length);
  // Even the shortest run loses a leader.
  const std::uint64_t draw = leads && !has_killed_leader_ ? 0 : random_.below(10);
  const bool is_up = victim.state() == State::up;

  if (is_mortal && draw < 6 && (is_up || victim.state() == State::frozen)) {
    has_killed_leader_ |= leads;
    note(now, "kill", victim, leads);
    victim.kill();
  } else if (is_mortal && draw < 7 && is_up) {
    note(now, "shutdown", victim, leads);
    victim.stop();
  } else if (is_up) {
    note(now, "freeze", victim, leads);
    victim.freeze();
  } else {
    return;
  }
  // Some absences end before the others notice, and some after they have dropped the node.
  const auto index = static_cast<std::size_t>(&victim.role() - roles.data());
  returns_.at(index) =
      now + draw_up_to(random_.below(2) == 0 ? peer_timeout / 4 : 3 * peer_timeout);
  next_ = now + draw_up_to(2 * settings_.pause);
}

void Faults::strike_in_copy(Seconds now) {
  if (now < next_trap_) return;
  const auto copy = static_cast<Copy>(copy_freezes_ % copy_names.size());
  if (now > next_trap_ + settings_.patience) {
    throw Violation(fmt::format("no node without a pool gets to copy in a {}", name_of(copy)));
  }
  const auto asked = std::ranges::find_if(processes_, [](const Process& process) {
    return process.state() != State::down && process.board().trap != TrapStage::none;
  });
  if (asked == processes_.end()) {
    const Process& drawn = processes_[random_.below(node_count)];
    if (drawn.role().pool_bytes != 0 || drawn.state() != State::up) return;
    drawn.board().trapped_copy = copy;
    drawn.board().trap = TrapStage::wanted;
  } else if (asked->state() == State::up && asked->board().trap == TrapStage::holding) {
    freeze_in_copy(now, static_cast<std::size_t>(asked - processes_.begin()));
  }
}

void Faults::freeze_in_copy(Seconds now, std::size_t index) {
  Process& victim = processes_[index];
  note(now, "freeze", victim, false);
  victim.freeze();
  ++copy_freezes_;
  // After a long freeze the others have dropped the node, and after a short one they have not.
  const bool is_long = random_.below(2) == 0;
  ++outcome_.copy_freezes[name_of(victim.board().trapped_copy)][is_long ? "long" : "short"];
  returns_.at(index) = now + (is_long ? Seconds(peer_timeout) * 1.5 + draw_up_to(peer_timeout)
                                      : Seconds(peer_timeout) / 4 + draw_up_to(peer_timeout / 4));
  die_frozen_.at(index) = !victim.role().lasts && random_.below(2) == 0;
  next_trap_ = returns_.at(index) + draw_up_to(2 * settings_.pause);
}

bool Faults::owes_copy_freeze() const {
  return settings_.pause < settings_.length && copy_freezes_ < copy_names.size();
}

void Faults::withdraw_traps() {
  for (const Process& process : processes_) process.board().trap = TrapStage::none;
}

Process& Faults::draw_victim() {
  const auto leader = std::ranges::find_if(processes_, &Process::leads);
  if (leader != processes_.end() && outcome_.faults.empty()) return *leader;
  return processes_[random_.below(node_count)];
}

Seconds Faults::draw_up_to(Seconds most) {
  return most * static_cast<double>(random_.below(1000)) / 1000;
}

void Faults::note(Seconds now, const char* fault, const Process& victim, bool led) {
  ++outcome_.faults[std::string(fault) + (led ? "_leader" : "")];
  if (!settings_.verbose) return;
  fmt::print(stderr, "{:.2f} s: {} {}{}\n", now.count(), fault, victim.role().name,
             led ? ", the leader" : "");
}

}  // namespace kvactor::soak
