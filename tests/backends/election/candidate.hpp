#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "backends/election/etcd.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/etcd.hpp"

namespace kvactor::test {

using namespace std::chrono_literals;
using Candidate = std::unique_ptr<core::cluster::Election>;
using core::cluster::Leadership;

/// With a lease that outlasts the test.
inline backends::EtcdSettings standing_as(const std::string& address,
                                          std::vector<std::string> endpoints) {
  return {std::move(endpoints), std::nullopt, "test", 1h,
          [address] { return Result<std::string>(address); }};
}

inline Candidate candidate(backends::EtcdSettings settings) {
  auto made = backends::make_etcd_election(std::move(settings));
  INFO(made.message());
  REQUIRE(made.ok());
  return *std::move(made);
}

/// Polls until the answer is a wanted one, since a busy machine can make any request late.
template <class Wanted>
Result<Leadership> poll_until(const Candidate& node, Wanted wanted) {
  const auto end = std::chrono::steady_clock::now() + 60s;
  auto answer = node->poll();
  while (!wanted(answer) && std::chrono::steady_clock::now() < end) {
    std::this_thread::sleep_for(20ms);
    answer = node->poll();
  }
  return answer;
}

/// "me", the leader's address, or why neither is known.
inline std::string leader_for(const Candidate& node) {
  const auto answer = poll_until(node, [](const Status& status) { return status.ok(); });
  if (!answer) return answer.message();
  return answer->is_mine ? "me" : answer->address;
}

}  // namespace kvactor::test
