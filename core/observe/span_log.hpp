#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string_view>

#include "core/admission/deadlines.hpp"
#include "core/observe/lossy_queue.hpp"
#include "kvactor/trace.hpp"

namespace kvactor::core {

/// The fixed fields of a span: which step of an operation it measures, and on which actor.
struct Step {
  Stage stage = Stage::lookup;
  std::string_view name;
  std::string_view actor;
};

/// Buffers a node's spans while tracing is on, and hands them to the user's sink. Thread-safe.
class SpanLog {
 public:
  struct Setup {
    std::uint64_t node = 0;
    std::function<Time()> now;
    /// Schedules a call of `drain` after this delay, unless the node is stopping.
    std::function<void(Duration)> drain_after;
  };

  /// Must come before any other call.
  void set_up(Setup setup) { setup_ = std::move(setup); }

  [[nodiscard]] bool is_on() const { return is_on_.load(std::memory_order_relaxed); }
  [[nodiscard]] Time now() const { return setup_.now(); }

  /// Starts tracing, or returns false if it is on already. `wall_clock` is the current time of day.
  bool start(TraceOptions options, std::chrono::sys_time<Duration> wall_clock);
  /// Stops tracing, and returns the spans that the sink has not received.
  Spans stop();
  Spans take();
  /// Hands the buffered spans to the sink, if there is a sink and there are spans.
  void drain();
  /// Drains for the last time, and drops the sink.
  void close();

  void add(const Step& step, const Labels& labels, Time begun, Time ended, Code code) noexcept;

 private:
  Setup setup_;
  std::atomic<bool> is_on_{false};

  std::mutex mutex_;
  LossyQueue<Span> spans_;
  std::shared_ptr<const std::function<void(Spans)>> sink_;
  Duration to_wall_clock_{};
  bool is_drain_due_ = false;
  bool is_drain_urgent_ = false;
};

/// The span of a step that is under way. If it is destroyed before `end`, nobody waited for the
/// step, and the span is recorded as `cancelled`.
class OpenSpan {
 public:
  OpenSpan(std::shared_ptr<SpanLog> log, Step step, Labels labels)
      : log_(std::move(log)), step_(step), labels_(std::move(labels)), begun_(log_->now()) {}
  OpenSpan(const OpenSpan&) = delete;
  OpenSpan& operator=(const OpenSpan&) = delete;
  ~OpenSpan() { end(Code::cancelled); }

  /// Only the first call counts.
  void end(Code code) noexcept {
    if (const auto log = std::move(log_)) log->add(step_, labels_, begun_, log->now(), code);
  }

 private:
  std::shared_ptr<SpanLog> log_;
  Step step_;
  Labels labels_;
  Time begun_;
};

/// Null while tracing is off.
using SpanPointer = std::shared_ptr<OpenSpan>;

}  // namespace kvactor::core
