#include "core/copy/copy_job.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <latch>
#include <thread>

#include "tests/core/copy/plans.hpp"

namespace kvactor::test {
namespace {

using core::CopyJob;

constexpr std::uint32_t chunks = 12;
constexpr int lanes = 3;
constexpr int taken_back = -100;

/// Lanes that race through one job, whose chunks are a layer each.
struct Race {
  Race()
      : job(plan_of_chunks(chunks), core::Time::max(),
            {[this] { return interruption.load(std::memory_order_relaxed); },
             [this](std::uint32_t layers, auto /*event*/) { check_layers(layers); },
             [this](Code code) {
               ending = code;
               ++endings;
               take_back();
             }}) {}

  /// `meddle` gets the number of each chunk while it is in flight, and says how its copy went.
  void run(const std::function<Code(std::uint32_t)>& meddle) {
    std::array<std::jthread, lanes> threads;
    for (std::jthread& lane : threads) {
      lane = std::jthread([&] {
        ready.arrive_and_wait();
        while (const auto chunk = job.take({})) {
          const std::uint32_t layer = chunk->from.layer;
          const Code code = meddle(layer);
          std::this_thread::yield();
          ++buffer[layer];
          in_place[layer].store(code == Code::ok, std::memory_order_relaxed);
          job.finish(*chunk, code);
        }
      });
    }
  }

  void check_layers(std::uint32_t layers) {
    for (std::uint32_t layer = 0; layer < layers; ++layer) {
      if (!in_place[layer].load(std::memory_order_relaxed)) ++early_layers;
    }
  }

  /// The caller reuses its buffer. A lane that is still writing there is a data race.
  void take_back() { copies = std::exchange(buffer, filled(taken_back)); }

  static std::array<int, chunks> filled(int value) {
    std::array<int, chunks> all{};
    all.fill(value);
    return all;
  }

  std::array<int, chunks> buffer{};
  /// How often each chunk had been copied when the buffer was taken back.
  std::array<int, chunks> copies{};
  std::array<std::atomic<bool>, chunks> in_place{};
  std::atomic<Code> interruption{Code::ok};
  std::atomic<Code> ending{Code::ok};
  std::atomic<int> endings{0};
  std::atomic<int> early_layers{0};
  std::latch ready{lanes};
  CopyJob job;
};

TEST_CASE("racing lanes copy every chunk once, and end the job once") {
  for (int round = 0; round < 100; ++round) {
    Race race;
    race.run([](std::uint32_t /*chunk*/) { return Code::ok; });
    REQUIRE(race.endings == 1);
    REQUIRE(race.ending == Code::ok);
    REQUIRE(race.copies == Race::filled(1));
    REQUIRE(race.buffer == Race::filled(taken_back));
    REQUIRE(race.early_layers == 0);
  }
}

TEST_CASE("a failed copy ends the job once, after the other lanes have left the buffer") {
  for (std::uint32_t round = 0; round < 100; ++round) {
    Race race;
    race.run([&](std::uint32_t chunk) {
      return chunk == round % chunks ? Code::internal_error : Code::ok;
    });
    REQUIRE(race.endings == 1);
    REQUIRE(race.ending == Code::internal_error);
    REQUIRE(race.buffer == Race::filled(taken_back));
    REQUIRE(race.early_layers == 0);
  }
}

TEST_CASE("an abandoned job releases the buffer once, after the last lane has left it") {
  for (std::uint32_t round = 0; round < 200; ++round) {
    Race race;
    std::atomic<int> releases{0};
    race.run([&](std::uint32_t chunk) {
      if (chunk != round % chunks) return Code::ok;
      // A cancellation usually reaches the lanes first, and so competes for ending the job.
      if (round % 5 < 2) race.interruption.store(Code::cancelled, std::memory_order_relaxed);
      std::this_thread::yield();
      race.job.abandon([&] {
        ++releases;
        race.take_back();
      });
      return Code::ok;
    });
    REQUIRE(releases == 1);
    REQUIRE(race.endings == 0);
    REQUIRE(std::ranges::max(race.copies) == 1);
    REQUIRE(race.buffer == Race::filled(taken_back));
  }
}

TEST_CASE("a job that is abandoned just as it ends still releases the buffer once") {
  for (int round = 0; round < 200; ++round) {
    CopyJob::Watcher watcher{
        [] { return Code::ok; }, [](std::uint32_t /*layers*/, auto /*event*/) {}, {}};
    std::atomic<int> endings{0};
    std::atomic<int> releases{0};
    watcher.ended = [&](Code /*code*/) { ++endings; };
    CopyJob job(plan_of_chunks(2), core::Time::max(), watcher);
    int buffer = 0;
    {
      const std::jthread lane([&] {
        while (const auto chunk = job.take({})) {
          ++buffer;
          std::this_thread::yield();
          job.finish(*chunk, Code::ok);
        }
      });
      for (int turn = 0; turn < round % 8; ++turn) std::this_thread::yield();
      job.abandon([&] {
        ++releases;
        buffer = taken_back;
      });
    }
    REQUIRE(releases == 1);
    REQUIRE(endings <= 1);
    REQUIRE(buffer == taken_back);
  }
}

}  // namespace
}  // namespace kvactor::test
