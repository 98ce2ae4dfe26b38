#include "runtime/observe/chrome_trace.hpp"

#include <algorithm>
#include <iterator>
#include <map>
#include <queue>
#include <vector>

#include <fmt/format.h>

#include "runtime/api/failures.hpp"
#include "runtime/observe/quoted_text.hpp"

namespace kvactor {
namespace detail {
namespace {

using WallTime = std::chrono::sys_time<Duration>;

/// Viewers read times as doubles, which cannot resolve less than this at today's dates.
constexpr Duration precision = std::chrono::microseconds(1);

std::string microseconds(Duration time) {
  const std::int64_t count = std::max<std::int64_t>(time.count(), 0);
  return fmt::format("{}.{:03}", count / 1000, count % 1000);
}

/// Spans on one track must nest, so an actor that has several under way gets several tracks.
class Tracks {
 public:
  explicit Tracks(std::string& events) : events_(events) {}

  /// Returns the process id and thread id of the span's track. Spans must come in order of start.
  std::pair<std::uint64_t, std::uint64_t> place(const Span& span) {
    // The process id comes from the node's id, since containers share pids. Thread ids start above
    // it, because viewers take a thread with the process's id for its main thread.
    const std::uint64_t process = (span.node % (1U << 14U) + 1) << 16U | span.node >> 48U;
    const auto [threads, is_new] = threads_.try_emplace(process, process);
    if (is_new) name("process_name", process, 0, fmt::format("node {:016x}", span.node));

    Actor& actor = actors_[{process, span.actor}];
    for (; !actor.busy.empty() && actor.busy.top().first <= span.start; actor.busy.pop()) {
      actor.idle.push(actor.busy.top().second);
    }
    if (actor.idle.empty()) {
      actor.idle.push(++threads->second);
      const std::size_t number = actor.busy.size() + 1;
      name("thread_name", process, actor.idle.top(),
           number == 1 ? std::string(span.actor) : fmt::format("{} {}", span.actor, number));
    }
    const std::uint64_t thread = actor.idle.top();
    actor.idle.pop();
    actor.busy.emplace(span.start + span.duration + precision, thread);
    return {process, thread};
  }

 private:
  template <class T>
  using LeastFirst = std::priority_queue<T, std::vector<T>, std::greater<>>;

  struct Actor {
    LeastFirst<std::pair<WallTime, std::uint64_t>> busy;
    LeastFirst<std::uint64_t> idle;
  };

  void name(std::string_view what, std::uint64_t process, std::uint64_t thread,
            std::string_view text) {
    fmt::format_to(std::back_inserter(events_),
                   R"({{"ph":"M","name":"{}","pid":{},"tid":{},"args":{{"name":{}}}}},)"
                   "\n",
                   what, process, thread, quoted_text(text));
  }

  std::string& events_;
  /// The last thread id given out in each process.
  std::map<std::uint64_t, std::uint64_t> threads_;
  std::map<std::pair<std::uint64_t, std::string_view>, Actor> actors_;
};

}  // namespace

std::string chrome_events(std::span<const Span> spans) {
  std::vector<const Span*> sorted;
  for (const Span& span : spans) sorted.push_back(&span);
  std::ranges::stable_sort(sorted, {}, [](const Span* span) {
    return std::tuple(span->start, span->stage != Stage::operation, -span->duration);
  });
  std::string events;
  Tracks tracks(events);
  for (const Span* span : sorted) {
    const auto [process, thread] = tracks.place(*span);
    // Ids are text, since a number past 2^53 would lose digits.
    fmt::format_to(
        std::back_inserter(events),
        R"({{"ph":"X","name":{},"cat":"{}","pid":{},"tid":{},"ts":{},"dur":{},"bind_id":"{:#x}",)"
        R"("flow_in":{},"flow_out":true,)"
        R"("args":{{"operation_id":"{}","external_id":"{}","trace_id":{},"code":"{}"}}}},)"
        "\n",
        quoted_text(span->name), to_string(span->stage), process, thread,
        microseconds(span->start.time_since_epoch()), microseconds(span->duration),
        span->labels.operation_id, span->stage != Stage::operation, span->labels.operation_id,
        span->labels.external_id, quoted_text(span->labels.trace_id), to_string(span->code));
  }
  return events;
}

std::string chrome_trace_of(std::string_view events) {
  return fmt::format("{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{}\n]}}\n",
                     events.substr(0, events.empty() ? 0 : events.rfind(',')));
}

}  // namespace detail

Result<std::string> to_chrome_trace(std::span<const Span> spans) noexcept {
  return detail::without_exceptions([&]() -> Result<std::string> {
    return detail::chrome_trace_of(detail::chrome_events(spans));
  });
}

}  // namespace kvactor
