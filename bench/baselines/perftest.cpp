#include "bench/baselines/perftest.hpp"

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <stdexcept>
#include <string>

#include <fmt/format.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "app/output/samples.hpp"
#include "app/process/loopback.hpp"
#include "bench/baselines/tool.hpp"

namespace kvactor::bench {
namespace {

constexpr std::size_t warm_up_messages = 16;
constexpr unsigned run_timeout_seconds = 300;

bool enter_own_network() {
  if (unshare(CLONE_NEWNET) != 0 && unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) return false;
  ifreq request{};
  std::string_view("lo").copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_flags = IFF_UP;
  const int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  const bool is_up = ioctl(control, SIOCSIFFLAGS, &request) == 0;
  close(control);
  if (!is_up) throw std::runtime_error("cannot bring up loopback in a network namespace");
  return true;
}

/// The report's columns are the number of messages, then the median, recent and overall
/// microseconds per message.
double seconds_per_message(const std::string& report) {
  std::istringstream lines(report);
  for (std::string line; std::getline(lines, line);) {
    std::replace(line.begin(), line.end(), ',', ' ');
    double skipped = 0;
    double overall_us = 0;
    if (std::istringstream(line) >> skipped >> skipped >> skipped >> overall_us) {
      return overall_us / 1e6;
    }
  }
  throw std::runtime_error("it printed no result: " + report);
}

double run(const std::filesystem::path& folder, std::uint64_t message_bytes, std::size_t messages) {
  const std::string port = std::to_string(app::free_loopback_port());
  const app::Child server("its server", [&](const app::Channel&) {
    exec_with_output({Perftest::program, "-p", port}, folder / "server");
  });
  // The server takes the first connection for its client, so only the client can probe for it.
  for (const app::Stopwatch waited;;) {
    app::Child client("its client", [&](const app::Channel&) {
      alarm(run_timeout_seconds);
      exec_with_output({Perftest::program, "127.0.0.1", "-p", port, "-t", "tag_bw", "-s",
                        std::to_string(message_bytes), "-n", std::to_string(messages), "-w",
                        std::to_string(warm_up_messages), "-f", "-v"},
                       folder / "client");
    });
    try {
      client.finish();
      break;
    } catch (const std::runtime_error& error) {
      if (waited.seconds() < start_timeout_seconds) continue;
      throw std::runtime_error(fmt::format("{}: {}{}", error.what(), read_output(folder / "client"),
                                           read_output(folder / "server")));
    }
  }
  return seconds_per_message(read_output(folder / "client")) * static_cast<double>(messages);
}

void serve_perftest(const app::Channel& parent, const std::filesystem::path& folder) {
  setenv("UCX_TLS", "tcp", 1);
  setenv("UCX_NET_DEVICES", "lo", 1);
  parent.send(enter_own_network() ? "isolated" : "exposed");
  while (const auto request = parent.receive()) {
    std::size_t messages = 0;
    std::uint64_t message_bytes = 0;
    std::istringstream(*request) >> messages >> message_bytes;
    parent.send(fmt::to_string(run(folder, message_bytes, messages)));
  }
}

}  // namespace

Perftest::Perftest()
    : folder_(std::filesystem::temp_directory_path()),
      launcher_(program,
                [&](const app::Channel& parent) { serve_perftest(parent, folder_.path()); }),
      is_isolated_(launcher_.receive() == "isolated") {}

double Perftest::send(std::size_t messages, std::uint64_t message_bytes) {
  launcher_.send(fmt::format("{} {}", messages, message_bytes));
  return std::stod(launcher_.receive());
}

}  // namespace kvactor::bench
