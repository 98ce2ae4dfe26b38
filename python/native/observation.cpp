// Correlation, spans, block events and logs.

#include <array>
#include <climits>
#include <string>
#include <tuple>

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <sys/uio.h>

#include "python/native/module.hpp"
#include "python/native/values.hpp"

namespace kvactor::python {
namespace {

using SpanFields = std::tuple<std::uint8_t, std::string, std::string, std::uint64_t, std::uint64_t,
                              std::string, std::uint64_t, std::int64_t, std::int64_t, std::int32_t>;

nb::str chrome_trace(const std::vector<SpanFields>& fields) {
  std::vector<Span> spans;
  spans.reserve(fields.size());
  for (const auto& [stage, name, actor, operation_id, external_id, trace_id, node, start_ns,
                    duration_ns, code] : fields) {
    spans.push_back({static_cast<Stage>(stage),
                     name,
                     actor,
                     {operation_id, external_id, trace_id},
                     node,
                     std::chrono::sys_time<Duration>(Duration(start_ns)),
                     Duration(duration_ns),
                     static_cast<Code>(code)});
  }
  return text(value_of(without_gil([&] { return to_chrome_trace(spans); })));
}

void set_request_callback(const Handle<Correlation>& self, nb::handle function,
                          const std::vector<std::uint8_t>& numbers) {
  std::vector<OperationKind> kinds;
  kinds.reserve(numbers.size());
  for (const std::uint8_t number : numbers) kinds.push_back(static_cast<OperationKind>(number));
  auto callback = [held = hold(function)](const Correlation::Request& request) {
    std::optional<std::uint64_t> id;
    with_gil([&] {
      const nb::object answer = call_unraisably(
          held.get(),
          nb::make_tuple(request.thread, static_cast<int>(request.kind), request.operation_id));
      if (answer.is_valid()) nb::try_cast(answer, id);
    });
    return id;
  };
  check(without_gil([&] { return self->set_request_callback(std::move(callback), kinds); }));
}

nb::tuple next_events(const Handle<Subscription>& self, std::int64_t limit_ns) {
  const auto taken = value_of(without_gil([&] { return self->next(Duration(limit_ns)); }));
  const auto fields = [](const BlockEvent& event) {
    return nb::make_tuple(static_cast<int>(event.kind), event.part, to_python(event.key));
  };
  return nb::make_tuple(list_of(taken.events, fields), taken.lost);
}

/// Any actor may log, and none may wait for the GIL, so records go through a pipe that never
/// blocks. Each is one atomic write: five 64-bit numbers, the trace id and the message.
void write_record(int pipe, const LogRecord& record) {
  constexpr std::size_t most_trace_id_bytes = 256;
  const Labels none;
  const Labels& labels = record.labels != nullptr ? *record.labels : none;
  const auto trace_id = std::string_view(labels.trace_id).substr(0, most_trace_id_bytes);
  std::array<std::uint64_t, 5> head{};
  const auto message = record.message.substr(0, PIPE_BUF - sizeof head - trace_id.size());
  head = {static_cast<std::uint64_t>(record.level), labels.operation_id, labels.external_id,
          trace_id.size(), message.size()};
  const std::array<iovec, 3> pieces{{{head.data(), sizeof head},
                                     {const_cast<char*>(trace_id.data()), trace_id.size()},
                                     {const_cast<char*>(message.data()), message.size()}}};
  [[maybe_unused]] const auto written = writev(pipe, pieces.data(), pieces.size());
}

/// A negative `level` is the default, and a negative `pipe` is stderr.
void log_to(int level, std::uint32_t lines_per_second, int pipe) {
  LogOptions options{.lines_per_second = lines_per_second};
  if (level >= 0) options.level = static_cast<LogLevel>(level);
  if (pipe >= 0) options.callback = [pipe](const LogRecord& record) { write_record(pipe, record); };
  check(set_logging(std::move(options)));
}

}  // namespace

void bind_observation(nb::module_& module) {
  using Thread = std::optional<ThreadId>;
  nb::class_<Handle<Correlation>>(module, "Correlation")
      .def(
          "push",
          [](const Handle<Correlation>& self, std::uint64_t id, Thread thread) {
            check(self->push(id, thread));
          },
          nb::arg(), nb::arg().none())
      .def(
          "pop",
          [](const Handle<Correlation>& self, Thread thread) {
            return value_of(self->pop(thread));
          },
          nb::arg().none())
      .def("set_request_callback", set_request_callback);

  nb::class_<Handle<Subscription>>(module, "Subscription")
      .def("next", next_events)
      .def("close", [](const Handle<Subscription>& self) { without_gil([&] { self->close(); }); });

  module.def("chrome_trace", chrome_trace);
  module.def("log_to", log_to);
}

}  // namespace kvactor::python
