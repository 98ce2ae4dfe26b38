// Requests that keep coming at twice the rate that can be served.

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <thread>
#include <utility>

#include <fmt/format.h>

#include "app/engine/checked.hpp"
#include "app/engine/engine_memory.hpp"
#include "app/process/resources.hpp"
#include "bench/benchmarks.hpp"
#include "bench/harness/comparison.hpp"
#include "bench/harness/setup.hpp"
#include "bench/harness/shapes.hpp"
#include "runtime/config/settings.hpp"

namespace kvactor::bench {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr Shape strained_shape = large_segments;
constexpr std::size_t prompts = 16;
constexpr std::size_t prompt_blocks = 32;

/// Enough to keep the lanes busy.
constexpr std::size_t peak_requests_in_flight = 4;
constexpr double overload = 2;
constexpr double peak_target = 0.95;

/// The backlog takes two timeouts to build up. With a short timeout, each pair can build its own.
constexpr std::chrono::milliseconds pair_timeout{200};
constexpr double timeouts_of_warm_up = 2.5;
constexpr double pair_seconds = 0.75;
constexpr double sustained_seconds = 20;

/// A request matches one of the cached prompts, and loads it into that prompt's pages.
class Clients {
 public:
  struct Plan {
    /// Without a rate, a request starts when another has ended.
    std::optional<double> requests_per_second;
    Duration timeout;
    double warm_up_seconds;
    double seconds;
  };

  /// The latencies include the warm-up. Those of loads are of the ones that succeeded.
  struct Outcome {
    double seconds_per_served_request = 0;
    app::Samples match_seconds;
    app::Samples load_seconds;
    std::uint64_t resident_bytes_when_warm = 0;
    std::uint64_t resident_bytes_at_end = 0;
  };

  explicit Clients(std::size_t blocks)
      : blocks_(blocks),
        engine_(prompts * blocks, strained_shape.block_bytes(), strained_shape.layers),
        runtime_(start_prefaulted(room_for(prompts * blocks, strained_shape.block_bytes()), 0)),
        cache_(open_cache(runtime_, strained_shape.model, strained_shape.block_bytes(),
                          strained_shape.layers)),
        keys_(numbered_chain(0, prompts * blocks)) {
    app::Random random(1);
    pages_ = app::shuffled_pages(keys_.size(), random);
    for (std::size_t block = 0; block < keys_.size(); ++block) {
      engine_.fill(pages_[block], keys_[block]);
    }
    for (std::size_t prompt = 0; prompt < prompts; ++prompt) {
      save_all(cache_, keys_of(prompt), pages_of(prompt));
    }
  }

  [[nodiscard]] std::uint64_t request_bytes() const {
    return blocks_ * strained_shape.block_bytes();
  }

  Outcome run(const Plan& plan) {
    for (const std::size_t page : pages_) engine_.poison(page);
    is_loaded_.assign(prompts, false);
    Outcome outcome;
    const app::Stopwatch watch;
    const auto offer_until = [&](double end_seconds) {
      while (watch.seconds() < end_seconds) {
        const std::size_t request = outcome.match_seconds.size();
        if (plan.requests_per_second) {
          std::this_thread::sleep_for(
              Seconds(static_cast<double>(request) / *plan.requests_per_second - watch.seconds()));
        } else {
          wait_for_fewer_than(peak_requests_in_flight);
        }
        outcome.match_seconds.push_back(time_match(cache_, keys_of(request % prompts)));
        start_load(request % prompts, plan.timeout);
      }
      const std::lock_guard lock(mutex_);
      return std::pair(watch.seconds(), load_seconds_.size());
    };

    const auto [warm_seconds, served_when_warm] = offer_until(plan.warm_up_seconds);
    outcome.resident_bytes_when_warm = app::resident_bytes();
    const auto [end_seconds, served] = offer_until(watch.seconds() + plan.seconds);
    outcome.resident_bytes_at_end = app::resident_bytes();
    wait_for_fewer_than(1);

    app::require(failure_, "a load");
    check_pages();
    outcome.load_seconds = std::exchange(load_seconds_, {});
    outcome.seconds_per_served_request =
        (end_seconds - warm_seconds) /
        static_cast<double>(std::max<std::size_t>(served - served_when_warm, 1));
    return outcome;
  }

 private:
  [[nodiscard]] std::span<const Key> keys_of(std::size_t prompt) const {
    return std::span(keys_).subspan(prompt * blocks_, blocks_);
  }

  [[nodiscard]] Buffers pages_of(std::size_t prompt) const {
    return engine_.layout().select(std::span(pages_).subspan(prompt * blocks_, blocks_));
  }

  void start_load(std::size_t prompt, Duration timeout) {
    {
      const std::lock_guard lock(mutex_);
      ++in_flight_;
    }
    const app::Stopwatch watch;
    cache_.load(keys_of(prompt), pages_of(prompt), {.timeout = timeout})
        .then([this, prompt, watch](const Result<Report>& report) {
          const std::lock_guard lock(mutex_);
          if (report.ok()) {
            load_seconds_.push_back(watch.seconds());
            is_loaded_[prompt] = true;
          } else if (report.code() != Code::sdk_timeout && report.code() != Code::overloaded) {
            failure_ = report.status();
          }
          --in_flight_;
          ended_.notify_one();
        });
  }

  void wait_for_fewer_than(std::size_t requests) {
    std::unique_lock lock(mutex_);
    ended_.wait(lock, [&] { return in_flight_ < requests; });
  }

  void check_pages() const {
    for (std::size_t block = 0; block < keys_.size(); ++block) {
      if (is_loaded_[block / blocks_] && !engine_.holds(pages_[block], keys_[block])) {
        throw std::runtime_error(fmt::format("block {} was loaded with wrong bytes", block));
      }
    }
  }

  // Callbacks use these, so they outlive the runtime.
  std::mutex mutex_;
  std::condition_variable ended_;
  std::size_t in_flight_ = 0;
  app::Samples load_seconds_;
  std::vector<bool> is_loaded_;
  Status failure_;

  std::size_t blocks_;
  app::EngineMemory engine_;
  Runtime runtime_;
  Cache cache_;
  std::vector<Key> keys_;
  std::vector<std::size_t> pages_;
};

Row p99_row(std::string name, const app::Samples& seconds, Duration timeout) {
  return limit_row(std::move(name), "ms", app::quantile(seconds, 0.99) * 1e3,
                   Seconds(timeout).count() * 1e3);
}

}  // namespace

std::vector<Row> run_overload(const Context& context) {
  context.progress("faulting memory in");
  Clients clients(context.scaled(prompt_blocks));
  const auto plan = [&](std::optional<double> rate, Duration timeout, double seconds) {
    const double warm_up = rate ? timeouts_of_warm_up * Seconds(timeout).count() : seconds / 10;
    return Clients::Plan{rate, timeout, warm_up * context.scale, seconds * context.scale};
  };

  // The rate follows the latest peak, since the machine's speed drifts.
  double rate = 0;
  const auto at_peak = [&] {
    const auto outcome =
        clients.run(plan(std::nullopt, *app::long_timeout().timeout, pair_seconds));
    rate = overload / outcome.seconds_per_served_request;
    return outcome.seconds_per_served_request;
  };
  const auto [peak, overloaded] = compare(context, "overload", at_peak, [&] {
    return clients.run(plan(rate, pair_timeout, pair_seconds)).seconds_per_served_request;
  });
  const Row served =
      throughput_row("loads served at twice the peak rate", "peak", {overloaded, peak},
                     static_cast<double>(clients.request_bytes()))
          .with_target(peak_target);

  context.progress("sustaining the overload");
  const config::Settings::Timeouts timeouts;
  const auto outcome =
      clients.run(plan(overload / app::median(peak), timeouts.load, sustained_seconds));
  return {served, p99_row("match p99", outcome.match_seconds, timeouts.match),
          p99_row("p99 of the served loads", outcome.load_seconds, timeouts.load),
          memory_row("resident memory after sustained overload", "before",
                     outcome.resident_bytes_at_end, outcome.resident_bytes_when_warm)};
}

}  // namespace kvactor::bench
