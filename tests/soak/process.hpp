#pragma once

#include <array>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "tests/soak/footprint.hpp"
#include "tests/soak/site.hpp"

namespace kvactor::soak {

struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The supervisor's side of one node, through all its processes. A process ends with this object,
/// or with the supervisor, which must have one thread. The calls throw `Violation`.
class Process {
 public:
  enum class State : std::uint8_t { down, up, frozen, stopping };

  Process(const Settings& settings, const Site& site, std::size_t index);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  void start(std::uint64_t seed);
  void kill();
  /// Asks it to shut down, with its calls in flight, and to exit.
  void stop();
  void freeze();
  void thaw();

  /// Notices an exit or a hang. Time in which it was frozen does not count.
  void watch(Seconds elapsed);
  void sample();

  [[nodiscard]] const Role& role() const { return roles.at(index_); }
  [[nodiscard]] NodeBoard& board() const { return site_.board().nodes.at(index_); }
  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] bool leads() const { return state_ != State::down && board().leads; }
  /// These two are about its present process.
  [[nodiscard]] Seconds age() const { return Clock::now() - birth_; }
  [[nodiscard]] const std::vector<Footprint>& samples() const { return samples_; }

 private:
  struct Stall {
    std::uint64_t beats = 0;
    Seconds length{};
  };

  void signal(int number) const;
  void judge_end(int status, bool is_expected);
  [[noreturn]] void accuse(const std::string& what) const;

  const Settings& settings_;
  const Site& site_;
  std::size_t index_;
  State state_ = State::down;
  pid_t pid_ = 0;
  Clock::time_point birth_;
  std::array<Stall, max_workers + 1> stalls_;
  std::vector<Footprint> samples_;
};

}  // namespace kvactor::soak
