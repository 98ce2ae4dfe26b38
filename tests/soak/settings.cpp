#include "tests/soak/settings.hpp"

#include <charconv>
#include <random>
#include <stdexcept>

#include <fmt/format.h>

namespace kvactor::soak {
namespace {

constexpr double week_seconds = 7 * 24 * 3600;

template <class T>
T number(std::string_view option, std::string_view text, T least, T most) {
  T value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error == std::errc() && end == text.end() && value >= least && value <= most) return value;
  throw std::invalid_argument(
      fmt::format("{} takes a number from {} to {}, not '{}'", option, least, most, text));
}

}  // namespace

std::string_view usage() {
  return R"(usage: kvactor_soak [OPTION...]

Runs a cluster of real processes under mixed load, kills and freezes them, and checks the promises.

  --seconds N    How long the faults go on (200)
  --seed S       Picks the calls and the faults, but not their timing (random)
  --rate N       Rounds of one to three calls that each node starts in a second, at most (200)
  --threads N    Calling threads in each node (6)
  --pause N      Mean seconds between two faults, and between two freezes in mid-copy (2)
  --patience N   Seconds after which a stalled call is a hang, and the recovery has failed (60)
  --warm-up N    Growth is judged in the processes that live three times this many seconds (60)
  --plant NAME   Has a node misbehave, to show that a check can fail: wrong-byte, late-write,
                 double-completion, lost-completion, crash, stdout, leaks, no-recovery or
                 kept-slots
  --json         Prints the report as one JSON object
  --verbose      Prints each fault, and the footprints now and then, to stderr

Its files are in TMPDIR. The exit status is 1 for a violation, 2 for bad arguments, and 128 plus
the signal's number if it is interrupted.
)";
}

Settings parse_settings(int argc, char** argv) {
  Settings settings{.seed = std::random_device()()};
  for (int at = 1; at < argc; ++at) {
    const std::string_view option = argv[at];
    const auto value = [&]() -> std::string_view {
      if (++at == argc) throw std::invalid_argument(fmt::format("{} needs a value", option));
      return argv[at];
    };
    const auto seconds = [&] { return Seconds(number(option, value(), 0.1, week_seconds)); };
    if (option == "--seconds") {
      settings.length = seconds();
    } else if (option == "--seed") {
      settings.seed = number<std::uint64_t>(option, value(), 0, UINT64_MAX);
    } else if (option == "--rate") {
      settings.rate = number(option, value(), min_rate, 1e6);
    } else if (option == "--threads") {
      settings.workers = number<std::size_t>(option, value(), 1, max_workers);
    } else if (option == "--pause") {
      settings.pause = seconds();
    } else if (option == "--patience") {
      settings.patience = seconds();
    } else if (option == "--warm-up") {
      settings.warm_up = seconds();
    } else if (option == "--plant") {
      settings.plant = plant_named(value());
    } else if (option == "--json") {
      settings.json = true;
    } else if (option == "--verbose") {
      settings.verbose = true;
    } else if (option == "--help" || option == "-h") {
      settings.help = true;
    } else {
      throw std::invalid_argument(fmt::format("unknown option '{}'", option));
    }
  }
  return settings;
}

}  // namespace kvactor::soak
