#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <memory>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "backends/memory/shared_memory.hpp"
#include "backends/transport/ucx.hpp"

namespace kvactor::test {

using core::cluster::Fabric;

constexpr std::size_t mib = 1 << 20;

struct Outcome {
  int calls = 0;
  Status status;
  std::uint32_t checksum = 0;
};
using Ending = std::shared_ptr<Outcome>;

inline backends::UcxSettings on_loopback() {
  backends::UcxSettings settings;
  settings.interface_address = [] { return Result<std::string>("127.0.0.1"); };
  return settings;
}

/// Visits the memory piece by piece, with the bytes that belong there. They repeat with a prime
/// period.
template <class Visit>
void with_pattern(const Fabric::Memory& memory, std::uint64_t seed, Visit visit) {
  static const auto pattern = [] {
    std::vector<std::byte> bytes(65521);
    std::minstd_rand random;
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
    return bytes;
  }();
  std::size_t offset = seed % pattern.size();
  for (auto span : memory) {
    while (!span.empty()) {
      const std::size_t size_bytes = std::min(span.size(), pattern.size() - offset);
      visit(span.data(), &pattern[offset], size_bytes);
      span = span.subspan(size_bytes);
      offset = (offset + size_bytes) % pattern.size();
    }
  }
}

inline void fill(const Fabric::Memory& memory, std::uint64_t seed) {
  with_pattern(memory, seed, [](auto... piece) { std::memcpy(piece...); });
}

inline bool is_filled(const Fabric::Memory& memory, std::uint64_t seed) {
  bool is_equal = true;
  with_pattern(memory, seed, [&](auto... piece) { is_equal &= std::memcmp(piece...) == 0; });
  return is_equal;
}

/// A started device with a pool. It can send to itself.
struct Node {
  explicit Node(backends::UcxSettings settings = on_loopback()) {
    settings.pool = pool;
    settings.warn = [this](const std::string& line) { warnings += line + "\n"; };
    fabric = backends::make_ucx_fabric(std::move(settings));
    address = fabric->start();
  }

  /// Fresh memory in about this many spans, with a byte between them.
  Fabric::Memory take(std::size_t size_bytes, std::size_t spans = 1) {
    Fabric::Memory memory;
    for (; spans != 0; --spans) {
      memory.push_back(pool->bytes().subspan(taken_bytes, size_bytes / spans));
      size_bytes -= memory.back().size();
      taken_bytes += memory.back().size() + 1;
    }
    return memory;
  }

  Ending send(const std::string& to, Fabric::Ticket ticket, const Fabric::Memory& memory) {
    auto outcome = std::make_shared<Outcome>();
    fabric->send(to, ticket, ~static_cast<std::uint32_t>(ticket), memory, [outcome](Status status) {
      *outcome = {outcome->calls + 1, std::move(status), 0};
    });
    return outcome;
  }

  Ending expect(Fabric::Ticket ticket, const Fabric::Memory& memory) {
    auto outcome = std::make_shared<Outcome>();
    fabric->expect(ticket, memory, [outcome](Status status, std::uint32_t checksum) {
      *outcome = {outcome->calls + 1, std::move(status), checksum};
    });
    return outcome;
  }

  /// Nothing else wakes it, so an event that the device sleeps through hangs the test.
  Code await(const Ending& ending) {
    while (ending->calls == 0) fabric->progress();
    return ending->status.code();
  }

  /// One call of `progress`, which does not sleep.
  void step() {
    fabric->wake();
    fabric->progress();
  }

  /// Lets happen what will, and returns how many calls of `progress` that took.
  int idle(std::chrono::milliseconds time = std::chrono::milliseconds(100)) {
    std::atomic<bool> is_over = false;
    const std::jthread alarm([&] {
      std::this_thread::sleep_for(time);
      is_over = true;
      fabric->wake();
    });
    int calls = 0;
    for (; !is_over; ++calls) fabric->progress();
    return calls;
  }

  std::shared_ptr<core::PoolMemory> pool = *backends::map_shared_memory(128 * mib);
  std::size_t taken_bytes = 0;
  std::string warnings;
  std::unique_ptr<Fabric> fabric;
  Result<std::string> address{std::string()};
};

}  // namespace kvactor::test
