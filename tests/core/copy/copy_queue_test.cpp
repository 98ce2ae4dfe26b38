#include "core/copy/copy_queue.hpp"

#include <algorithm>
#include <string>

#include "core/admission/admission.hpp"
#include "tests/core/copy/plans.hpp"

namespace kvactor::test {
namespace {

using namespace std::chrono_literals;
using core::CopyJob;
using core::CopyPlan;
using core::Direction;
using core::Time;

constexpr Time start = Time() + 1h;

/// A job, and all that it has told its watcher.
struct Watched {
  explicit Watched(std::uint32_t chunks, Direction direction = Direction::load,
                   Time deadline = start + 1s)
      : job(std::make_shared<CopyJob>(
            plan_of_chunks(chunks, direction), deadline,
            CopyJob::Watcher{[this] { return interruption; },
                             [this](std::uint32_t done, auto /*event*/) { layers.push_back(done); },
                             [this](Code code) { endings.push_back(code); }})) {}

  CopyJob::Chunk take() const {
    const auto chunk = job->take(start);
    REQUIRE(chunk.has_value());
    return chunk.value_or(CopyJob::Chunk());
  }

  Code interruption = Code::ok;
  std::vector<std::uint32_t> layers;
  std::vector<Code> endings;
  std::shared_ptr<CopyJob> job;
};

TEST_CASE("a layer is announced only when those before it are in place too") {
  Watched watched(3);
  const auto first = watched.take();
  const auto second = watched.take();
  const auto third = watched.take();
  CHECK_FALSE(watched.job->take(start).has_value());

  watched.job->finish(second, Code::ok);
  CHECK(watched.layers.empty());
  watched.job->finish(first, Code::ok);
  CHECK(watched.layers == std::vector{2U});
  CHECK(watched.endings.empty());
  watched.job->finish(third, Code::ok);
  CHECK(watched.layers == std::vector{2U, 3U});
  CHECK(watched.endings == std::vector{Code::ok});
}

TEST_CASE("a job that must stop hands out nothing more, and ends with its last chunk") {
  Watched watched(4);
  const auto in_flight = watched.take();
  Code reason = Code::ok;
  SECTION("at its deadline") {
    reason = Code::sdk_timeout;
    CHECK_FALSE(watched.job->take(start + 1s).has_value());
  }
  SECTION("when it is cancelled") {
    watched.interruption = reason = Code::cancelled;
  }
  SECTION("when a copy fails") {
    reason = Code::internal_error;
    watched.job->finish(watched.take(), reason);
  }

  CHECK_FALSE(watched.job->take(start).has_value());
  CHECK(watched.endings.empty());
  watched.job->finish(in_flight, Code::ok);
  CHECK(watched.endings == std::vector{reason});
  CHECK(watched.layers.empty());
}

TEST_CASE("an abandoned job releases its buffers when no chunk is in flight, and not before") {
  Watched watched(3);
  int releases = 0;
  const auto abandon = [&] { watched.job->abandon([&] { ++releases; }); };
  SECTION("before it began") {
    abandon();
  }
  SECTION("with two chunks in flight") {
    const auto first = watched.take();
    const auto second = watched.take();
    abandon();
    watched.job->finish(first, Code::ok);
    CHECK(releases == 0);
    watched.job->finish(second, Code::ok);
  }

  CHECK_FALSE(watched.job->take(start).has_value());
  CHECK(releases == 1);
  CHECK(watched.endings.empty());
}

TEST_CASE("a job that is abandoned after its end releases its buffers at once") {
  Watched watched(1);
  watched.job->finish(watched.take(), Code::ok);
  int releases = 0;
  watched.job->abandon([&] { ++releases; });
  CHECK(releases == 1);
  CHECK(watched.endings == std::vector{Code::ok});
}

/// Runs a lane dry. Each chunk adds a letter: 'a' for the first job, 'b' for the second, and so on.
std::string turns_of(const std::vector<std::shared_ptr<CopyJob>>& jobs) {
  core::CopyQueue queue;
  for (const auto& job : jobs) queue.push(job, start);
  std::string turns;
  while (const auto turn = queue.take(start)) {
    turns += static_cast<char>('a' + (std::ranges::find(jobs, turn->job) - jobs.begin()));
    turn->job->finish(turn->chunk, Code::ok);
  }
  return turns;
}

TEST_CASE("a lane copies loads before saves, and each kind by deadline") {
  Watched save(1, Direction::save, start + 1ms);
  Watched patient(2, Direction::load, start + 2s);
  Watched urgent(2, Direction::load, start + 1s);
  CHECK(turns_of({save.job, patient.job, urgent.job}) == "ccbba");
}

TEST_CASE("a long load does not starve a save") {
  Watched load(3 * core::loads_per_save);
  Watched save(2, Direction::save);
  const std::string loads(core::loads_per_save, 'a');
  CHECK(turns_of({load.job, save.job}) == loads + "b" + loads + "b" + loads);
}

TEST_CASE("a job that expired in the queue ends without a copy, and holds up no other") {
  Watched expired(2, Direction::load, start);
  Watched fresh(2);
  CHECK(turns_of({expired.job, fresh.job}) == "bb");
  CHECK(expired.endings == std::vector{Code::sdk_timeout});
}

TEST_CASE("at twice the load that they can serve, lanes spend their time on jobs that succeed") {
  const std::size_t lane_count = GENERATE(1, 2, 4);
  const std::uint32_t chunks = GENERATE(4, 20, 120);
  const Direction direction = GENERATE(Direction::load, Direction::save);
  CAPTURE(lane_count, chunks, direction);
  // A chunk takes a step. A job is of use if its answer, a step later, is in time.
  constexpr Duration step = 1ms;
  constexpr std::size_t steps = 6000;
  constexpr Duration timeout = 300 * step;

  std::vector<core::CopyQueue> lanes(lane_count);
  const CopyPlan plan = plan_of_chunks(chunks, direction);
  std::size_t offered_chunks = 0;
  std::size_t useful_chunks = 0;
  Time now = start;
  for (std::size_t done = 0; done < steps; ++done) {
    for (; offered_chunks <= 2 * lane_count * done; offered_chunks += chunks) {
      const auto ended = [&, deadline = now + timeout](Code code) {
        if (code == Code::ok && now + step < deadline) useful_chunks += chunks;
      };
      const auto job = std::make_shared<CopyJob>(
          plan, now + timeout, CopyJob::Watcher{[] { return Code::ok; }, [](auto...) {}, ended});
      for (core::CopyQueue& lane : lanes) lane.push(job, now);
    }
    std::vector<std::optional<core::CopyQueue::Turn>> turns;
    turns.reserve(lanes.size());
    for (core::CopyQueue& lane : lanes) turns.push_back(lane.take(now));
    now += step;
    for (const auto& turn : turns) {
      if (turn) turn->job->finish(turn->chunk, Code::ok);
    }
  }
  CHECK(useful_chunks >= lane_count * steps * 97 / 100);
}

TEST_CASE("a job that seems too late is still tried when no other waits") {
  core::CopyQueue queue;
  Time now = start;
  const auto drain = [&](Duration step) {
    for (; const auto turn = queue.take(now); now += step) turn->job->finish(turn->chunk, Code::ok);
  };
  const Watched slow(4);
  queue.push(slow.job, now);
  drain(100ms);

  const Watched tight(4, Direction::load, now + 10ms);
  queue.push(tight.job, now);
  drain(1ms);
  CHECK(tight.endings == std::vector{Code::ok});
}

}  // namespace
}  // namespace kvactor::test
