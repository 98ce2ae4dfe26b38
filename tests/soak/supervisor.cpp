#include "tests/soak/supervisor.hpp"

#include <algorithm>
#include <deque>
#include <functional>

#include <fmt/format.h>

#include "tests/soak/faults.hpp"

namespace kvactor::soak {
namespace {

using State = Process::State;

constexpr timespec tick{.tv_sec = 0, .tv_nsec = 20'000'000};
/// When the supervisor itself was held up for longer, the nodes probably were too.
constexpr Seconds longest_tick(0.1);
constexpr Seconds shortest_sample_period(0.2);
constexpr double samples_per_run = 1200;
constexpr std::uint64_t samples_per_line = 30;

struct Interruption {
  int signal;
};

class Supervisor {
 public:
  Supervisor(const Settings& settings, const Site& site, const sigset_t& interruptions,
             Outcome& outcome)
      : settings_(settings),
        board_(site.board()),
        interruptions_(interruptions),
        outcome_(outcome) {
    for (std::size_t index = 0; index < node_count; ++index) {
      processes_.emplace_back(settings, site, index);
    }
  }

  void run() {
    Faults faults(settings_, processes_, outcome_);
    const auto are_all_back = [&] {
      faults.heal(now_);
      return std::ranges::all_of(processes_, [](const Process& process) {
        return process.state() == State::up && process.board().is_running;
      });
    };
    // The watchdog ends the waits that have no limit here.
    while (!are_all_back()) step();
    for (now_ = {}; now_ < settings_.length || faults.owes_copy_freeze(); step()) {
      faults.heal(now_);
      if (now_ < settings_.length) faults.strike(now_);
      faults.strike_in_copy(now_);
      sample();
    }
    faults.withdraw_traps();
    while (!are_all_back()) step();
    check_recovery();
    check_growth();
    check_slots();
    for (Process& process : processes_) process.stop();
    const auto is_down = [](const Process& process) { return process.state() == State::down; };
    while (!std::ranges::all_of(processes_, is_down)) step();
  }

 private:
  /// Returns how much of the time counts towards the patience.
  Seconds step() {
    if (const int signal = sigtimedwait(&interruptions_, nullptr, &tick); signal > 0) {
      throw Interruption{signal};
    }
    const auto time = Clock::now();
    const Seconds elapsed = time - std::exchange(last_step_, time);
    now_ += elapsed;
    outcome_.length += elapsed;
    const Seconds counted = std::min(elapsed, longest_tick);
    for (Process& process : processes_) process.watch(counted);
    return counted;
  }

  void sample() {
    if (now_ < next_sample_) return;
    next_sample_ = now_ + std::max(shortest_sample_period, settings_.length / samples_per_run);
    const bool prints = settings_.verbose && ++samples_ % samples_per_line == 0;
    for (Process& process : processes_) {
      process.sample();
      if (!prints || process.samples().empty()) continue;
      std::string line = fmt::format("{:.2f} s: {} has", now_.count(), process.role().name);
      for (std::size_t at = 0; at < resources.size(); ++at) {
        line += fmt::format(" {}={}", resources.at(at).name, process.samples().back().at(at));
      }
      fmt::print(stderr, "{}\n", line);
    }
  }

  [[nodiscard]] std::string missing_hits() const {
    std::string pairs;
    for (const Process& reader : processes_) {
      for (std::size_t writer = 0; writer < node_count; ++writer) {
        if ((reader.board().probes_loaded >> writer & 1U) != 0) continue;
        pairs +=
            fmt::format("\n  {} has none from {}: {}", reader.role().name, roles.at(writer).name,
                        reader.board().probe_failures.at(writer).data());
      }
    }
    return pairs;
  }

  void check_recovery() {
    board_.are_faults_over = true;
    const Seconds start = now_;
    for (Seconds waited{}; !missing_hits().empty(); waited += step()) {
      if (waited > settings_.patience) {
        throw Violation("hits did not resume after the faults:" + missing_hits());
      }
    }
    outcome_.recovery = now_ - start;
  }

  [[nodiscard]] std::string undrained_nodes() const {
    std::string names;
    for (const Process& process : processes_) {
      if (!process.board().is_drained) names += fmt::format(" {}", process.role().name);
    }
    return names;
  }

  void check_slots() {
    board_.is_draining = true;
    const Seconds start = now_;
    for (Seconds waited{}; !undrained_nodes().empty(); waited += step()) {
      if (waited > settings_.patience) {
        throw Violation("slots did not come back in the pools of" + undrained_nodes());
      }
    }
    outcome_.draining = now_ - start;
    // The last shutdown is to find calls in flight.
    board_.is_draining = false;
    for (const std::uint64_t rounds = board_.rounds; board_.rounds < rounds + node_count;) step();
  }

  void check_growth() {
    std::string growth;
    for (const Process& process : processes_) {
      const bool is_survivor = process.role().lasts || process.leads();
      if (!is_survivor || process.age() < 3 * settings_.warm_up || process.samples().size() < 3) {
        continue;
      }
      const Trends trends = trends_of(process.samples());
      outcome_.survivors.push_back({std::string(process.role().name), process.age(), trends});
      for (std::size_t at = 0; at < resources.size(); ++at) {
        const Trend& trend = trends.at(at);
        if (!trend.rises_by_more_than(resources.at(at).slack)) continue;
        growth += fmt::format("\n  {}: {} grew from {} to {}", process.role().name,
                              resources.at(at).name, trend.earlier.high, trend.later.high);
      }
    }
    if (!growth.empty()) throw Violation("a process keeps growing:" + growth);
  }

  const Settings& settings_;
  Board& board_;
  const sigset_t& interruptions_;
  Outcome& outcome_;
  std::deque<Process> processes_;
  Clock::time_point last_step_ = Clock::now();
  /// Since the faults began.
  Seconds now_{};
  Seconds next_sample_{};
  std::uint64_t samples_ = 0;
};

}  // namespace

Outcome supervise(const Settings& settings, const Site& site, const sigset_t& interruptions) {
  Outcome outcome;
  try {
    Supervisor(settings, site, interruptions, outcome).run();
  } catch (const Violation& violation) {
    outcome.violation = violation.what();
  } catch (const Interruption& interruption) {
    outcome.interruption = interruption.signal;
  }
  return outcome;
}

}  // namespace kvactor::soak
