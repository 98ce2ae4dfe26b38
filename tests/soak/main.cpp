#include <csignal>
#include <cstdio>
#include <stdexcept>

#include <fmt/format.h>

#include "tests/soak/supervisor.hpp"

namespace kvactor::soak {
namespace {

int run(const Settings& settings) {
  // The nodes inherit the mask, so a Ctrl-C that reaches them too is the supervisor's to handle.
  sigset_t interruptions;
  sigemptyset(&interruptions);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) sigaddset(&interruptions, signal);
  sigprocmask(SIG_BLOCK, &interruptions, nullptr);

  const Site site;
  const Outcome outcome = supervise(settings, site, interruptions);
  print_report(settings, site.board(), outcome);
  (void)std::fflush(stdout);
  if (outcome.violation.empty()) return outcome.interruption == 0 ? 0 : 128 + outcome.interruption;
  fmt::print(stderr, "violation: {}\n", outcome.violation);
  return 1;
}

}  // namespace
}  // namespace kvactor::soak

int main(int argc, char** argv) {
  using namespace kvactor::soak;
  try {
    const Settings settings = parse_settings(argc, argv);
    if (!settings.help) return run(settings);
    fmt::print("{}", usage());
    return 0;
  } catch (const std::invalid_argument& error) {
    fmt::print(stderr, "kvactor_soak: {}; see --help\n", error.what());
    return 2;
  } catch (const std::exception& error) {
    fmt::print(stderr, "kvactor_soak: {}\n", error.what());
    return 1;
  }
}
