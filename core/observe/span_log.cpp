#include "core/observe/span_log.hpp"

#include <array>

namespace kvactor {

std::string_view to_string(Stage stage) noexcept {
  constexpr std::array names{"operation", "admission", "lookup", "disk", "network", "copy"};
  const auto index = static_cast<std::size_t>(stage);
  return index < names.size() ? names[index] : "unknown";
}

namespace core {
namespace {

/// Waking the sink's thread for each span would cost more than most steps do.
constexpr Duration drain_pause = std::chrono::milliseconds(100);
/// Trace ids are cut short, because other nodes choose them and each span has a copy.
constexpr std::size_t max_trace_id_bytes = 256;

}  // namespace

bool SpanLog::start(TraceOptions options, std::chrono::sys_time<Duration> wall_clock) {
  const std::lock_guard lock(mutex_);
  if (is_on_) return false;
  spans_ = {options.capacity};
  if (options.sink)
    sink_ = std::make_shared<const std::function<void(Spans)>>(std::move(options.sink));
  to_wall_clock_ = wall_clock.time_since_epoch() - now().time_since_epoch();
  is_on_ = true;
  return true;
}

Spans SpanLog::stop() {
  std::unique_lock lock(mutex_);
  is_on_ = false;
  const auto sink = std::exchange(sink_, nullptr);
  lock.unlock();
  return take();
}

Spans SpanLog::take() {
  std::unique_lock lock(mutex_);
  LossyQueue<Span> taken = spans_.take();
  lock.unlock();
  const std::uint64_t lost = taken.lost;
  return {std::move(taken).list(), lost};
}

void SpanLog::drain() {
  std::unique_lock lock(mutex_);
  is_drain_due_ = is_drain_urgent_ = false;
  const auto sink = spans_.is_empty() ? nullptr : sink_;
  lock.unlock();
  if (sink) (*sink)(take());
}

void SpanLog::close() {
  std::unique_lock lock(mutex_);
  const auto sink = std::exchange(sink_, nullptr);
  const bool is_empty = spans_.is_empty();
  lock.unlock();
  if (sink && !is_empty) (*sink)(take());
}

void SpanLog::add(const Step& step, const Labels& labels, Time begun, Time ended,
                  Code code) noexcept try {
  std::unique_lock lock(mutex_);
  if (!is_on_) return;
  spans_.add(
      {step.stage,
       step.name,
       step.actor,
       {labels.operation_id, labels.external_id, labels.trace_id.substr(0, max_trace_id_bytes)},
       setup_.node,
       std::chrono::sys_time<Duration>(begun.time_since_epoch() + to_wall_clock_),
       ended - begun,
       code});
  const bool is_urgent = spans_.values.size() > spans_.capacity / 2;
  if (!sink_ || std::exchange(is_urgent ? is_drain_urgent_ : is_drain_due_, true)) return;
  lock.unlock();
  setup_.drain_after(is_urgent ? Duration::zero() : drain_pause);
} catch (const std::exception&) {
  // The operation matters more than its span.
}

}  // namespace core
}  // namespace kvactor
