#include "core/admission/deadlines.hpp"

#include <map>
#include <random>

#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

using namespace std::chrono_literals;
using core::Deadlines;
using core::Time;
using Ids = std::vector<std::uint64_t>;

constexpr Time origin = Time() + 1h;

TEST_CASE("a timeout of for ever does not wrap around") {
  CHECK(core::deadline_after(origin, 5ms) == origin + 5ms);
  CHECK(core::deadline_after(origin, Duration::max()) > origin + std::chrono::years(10));
}

TEST_CASE("deadlines fall due in order, on time and once") {
  Deadlines deadlines;
  deadlines.add(1, origin + 20ms);
  deadlines.add(2, origin + 10ms);
  deadlines.add(3, origin + 10ms);
  deadlines.add(4, origin + 10ms);
  deadlines.erase(3, origin + 10ms);

  CHECK(deadlines.take_due(origin + 10ms - 1ns).empty());
  CHECK(deadlines.take_due(origin + 20ms) == Ids{2, 4, 1});
  CHECK(deadlines.take_due(origin + 1h).empty());
  CHECK_FALSE(deadlines.rearm(origin + 1h).has_value());
}

TEST_CASE("many requests that are answered in time share one timer") {
  Deadlines deadlines;
  int timers = 0;
  for (std::uint64_t id = 0; id < 1000; ++id) {
    const Time now = origin + static_cast<int>(id) * 1us;
    deadlines.add(id, now + 100ms);
    timers += deadlines.rearm(now) ? 1 : 0;
    deadlines.erase(id, now + 100ms);
  }
  CHECK(timers == 1);
}

TEST_CASE("an owner that sets the timers it is told to meets every deadline exactly") {
  std::mt19937_64 random(3);
  Deadlines deadlines;
  std::map<std::uint64_t, Time> pending;
  std::multiset<Time> timers;
  Time now = origin;
  const auto rearm = [&] {
    if (const auto when = deadlines.rearm(now)) timers.insert(*when);
  };
  const auto run_until = [&](Time limit) {
    while (!timers.empty() && *timers.begin() <= limit) {
      now = timers.extract(timers.begin()).value();
      for (const std::uint64_t id : deadlines.take_due(now)) {
        REQUIRE(pending.at(id) == now);
        pending.erase(id);
      }
      rearm();
    }
    now = limit;
  };

  for (std::uint64_t id = 0; id < 2000; ++id) {
    pending[id] = now + static_cast<int>(random() % 100) * (id % 3 == 0 ? 100ms : 1ms);
    deadlines.add(id, pending[id]);
    rearm();
    if (const auto answered = pending.find(id - random() % 4); answered != pending.end()) {
      deadlines.erase(answered->first, answered->second);
      pending.erase(answered);
    }
    run_until(now + static_cast<int>(random() % 50) * 1ms);
    REQUIRE(timers.size() < 20);
  }
  run_until(now + 1min);
  CHECK(pending.empty());
  CHECK(timers.empty());
}

}  // namespace
}  // namespace kvactor::test
