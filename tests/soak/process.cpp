#include "tests/soak/process.hpp"

#include <csignal>
#include <cstring>
#include <deque>
#include <fstream>
#include <system_error>

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "tests/soak/engine.hpp"
#include "tests/support/process.hpp"

namespace kvactor::soak {
namespace {

/// Enough for a sanitizer's report.
constexpr std::size_t shown_lines = 100;

void redirect(int descriptor, const std::string& path) {
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
  if (file < 0 || dup2(file, descriptor) < 0) _exit(EXIT_FAILURE);
  close(file);
}

std::string last_lines(const std::string& path) {
  std::deque<std::string> lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    lines.push_back(line);
    if (lines.size() > shown_lines) lines.pop_front();
  }
  std::string text;
  for (const std::string& line : lines) text += "\n  | " + line;
  return text;
}

}  // namespace

Process::Process(const Settings& settings, const Site& site, std::size_t index)
    : settings_(settings), site_(site), index_(index) {}

Process::~Process() {
  if (pid_ > 0 && ::kill(pid_, SIGKILL) == 0) waitpid(pid_, nullptr, 0);
}

void Process::start(std::uint64_t seed) {
  board().is_running = board().must_stop = board().leads = false;
  board().trap = TrapStage::none;
  for (Pulse& pulse : board().pulses) pulse.beat(nullptr);
  board().pulses.back().beat("the start");
  samples_.clear();
  const pid_t supervisor = getpid();
  const pid_t child = test::start_child([&]() -> int {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != supervisor) return EXIT_FAILURE;
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    redirect(STDOUT_FILENO, site_.path(role().name, ".out"));
    redirect(STDERR_FILENO, site_.path(role().name, ".log"));
    run_node(settings_, site_, index_, seed);
  });
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a node");
  pid_ = child;
  birth_ = Clock::now();
  state_ = State::up;
}

void Process::signal(int number) const {
  // Zero would mean the whole process group.
  if (pid_ <= 0) throw std::logic_error("a signal for a node that is down");
  ::kill(pid_, number);
}

void Process::kill() {
  signal(SIGKILL);
  int status = 0;
  waitpid(pid_, &status, 0);
  judge_end(status, WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

void Process::stop() {
  board().must_stop = true;
  state_ = State::stopping;
}

void Process::freeze() {
  ++board().freezes;
  signal(SIGSTOP);
  state_ = State::frozen;
}

void Process::thaw() {
  ++board().freezes;
  board().advance_trap(TrapStage::holding, TrapStage::none);
  signal(SIGCONT);
  state_ = State::up;
}

void Process::watch(Seconds elapsed) {
  if (state_ == State::down) return;
  if (int status = 0; waitpid(pid_, &status, WNOHANG) == pid_) {
    return judge_end(status, state_ == State::stopping && status == 0);
  }
  if (state_ == State::frozen) return;
  for (std::size_t thread = 0; thread < stalls_.size(); ++thread) {
    const Pulse& pulse = board().pulses.at(thread);
    const char* const activity = pulse.activity;
    Stall& stall = stalls_.at(thread);
    if (activity == nullptr || stall.beats != pulse.beats) {
      stall = {pulse.beats, {}};
    } else if ((stall.length += elapsed) > settings_.patience) {
      accuse(fmt::format("a thread hangs in {}", activity));
    }
  }
}

void Process::sample() {
  if (state_ == State::up && board().is_running) {
    samples_.push_back(measure(pid_, board().heap_bytes));
  }
}

void Process::judge_end(int status, bool is_expected) {
  pid_ = 0;
  state_ = State::down;
  if (board().violation[0] != '\0') accuse(board().violation.data());
  if (!is_expected) {
    accuse(WIFSIGNALED(status) ? fmt::format("it crashed: {}", strsignal(WTERMSIG(status)))
                               : fmt::format("it exited with status {}", WEXITSTATUS(status)));
  }
  if (const std::string output = last_lines(site_.path(role().name, ".out")); !output.empty()) {
    accuse("it wrote to stdout:" + output);
  }
}

void Process::accuse(const std::string& what) const {
  throw Violation(
      fmt::format("{}: {}{}", role().name, what, last_lines(site_.path(role().name, ".log"))));
}

}  // namespace kvactor::soak
