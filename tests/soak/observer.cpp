#include "tests/soak/observer.hpp"

#include <utility>

#include <fmt/format.h>
#include <malloc.h>

namespace kvactor::soak {
namespace {

constexpr std::size_t capacity = 512;

void require(const Status& status, const char* call) {
  if (!status) violate(fmt::format("{} failed: {}", call, status.message()));
}

template <class T>
T value_of(Result<T> result, const char* call) {
  require(result, call);
  return *std::move(result);
}

}  // namespace

Observer::Observer(Engine& engine, std::uint64_t seed) : engine_(engine), random_(seed) {
  const auto name_match = [](const Correlation::Request& request) { return request.operation_id; };
  require(engine.runtime.correlation().set_request_callback(name_match, {OperationKind::match}),
          "set_request_callback");
  for (std::size_t model = 0; model < models.size(); ++model) {
    subscriptions_.at(model) = value_of(engine.caches.at(model).subscribe({capacity}), "subscribe");
  }
}

void Observer::step() {
  copy_statistics();
  take_events();
  trace();
  if (random_.below(20) == 0) value_of(engine_.runtime.metrics(), "metrics");
  if (random_.below(20) == 0) value_of(engine_.runtime.open(spec_of(models[0])), "open");
  const auto heap = mallinfo2();
  engine_.own.heap_bytes = heap.uordblks + heap.hblkhd;
}

void Observer::copy_statistics() {
  const Statistics now = engine_.runtime.statistics();
  const Statistics last = std::exchange(last_, now);
  Board& board = engine_.board;
  board.add(Figure::memory_hits, now.hits.memory - last.hits.memory);
  board.add(Figure::disk_hits, now.hits.disk - last.hits.disk);
  board.add(Figure::peer_hits, now.hits.peer - last.hits.peer);
  board.add(Figure::neighbour_bytes, now.cluster.mapped_bytes - last.cluster.mapped_bytes);
  board.add(Figure::network_bytes, now.cluster.received_bytes - last.cluster.received_bytes);
  board.add(Figure::disk_written_bytes, now.disk.written_bytes - last.disk.written_bytes);
  engine_.own.leads = now.cluster.is_leader;
  if (now.disk.checksum_failures + now.disk.io_errors + now.cluster.checksum_failures != 0) {
    violate(fmt::format("{} bad checksums and {} errors on disk, {} bad checksums on the network",
                        now.disk.checksum_failures, now.disk.io_errors,
                        now.cluster.checksum_failures));
  }
}

void Observer::take_events() {
  for (const Subscription& subscription : subscriptions_) {
    for (const BlockEvent& event : value_of(subscription.next(), "next").events) {
      if (event.kind == BlockEvent::Kind::stored) engine_.board.add(Figure::stored_events, 1);
      if (event.kind == BlockEvent::Kind::evicted) engine_.board.add(Figure::evicted_events, 1);
    }
  }
  if (random_.below(10) != 0) return;
  const std::size_t model = random_.below(models.size());
  if (random_.below(2) == 0) subscriptions_.at(model).close();
  subscriptions_.at(model) = value_of(engine_.caches.at(model).subscribe({capacity}), "subscribe");
}

void Observer::trace() {
  const Runtime& runtime = engine_.runtime;
  const auto count = [&board = engine_.board](const Spans& taken) {
    board.add(Figure::spans, taken.spans.size());
  };
  if (is_tracing_) count(value_of(runtime.take_spans(), "take_spans"));
  if (random_.below(20) != 0) return;
  if (std::exchange(is_tracing_, !is_tracing_)) {
    const Spans rest = value_of(runtime.stop_tracing(), "stop_tracing");
    count(rest);
    value_of(to_chrome_trace(rest.spans), "to_chrome_trace");
  } else {
    TraceOptions options{.capacity = capacity};
    if (random_.below(2) == 0) options.sink = count;
    require(runtime.start_tracing(options), "start_tracing");
  }
}

}  // namespace kvactor::soak
