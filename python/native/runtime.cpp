#include <string>
#include <tuple>

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/native/module.hpp"
#include "python/native/values.hpp"

namespace kvactor::python {
namespace {

using RuntimeHandle = const Handle<Runtime>&;
using PartFields = std::tuple<std::string, std::uint64_t, std::uint32_t>;
using GroupFields = std::pair<std::string, std::vector<std::string>>;

/// An empty `file` is none.
Config config_of(const std::string& json, const nb::bytes& file, bool standalone) {
  Config config = value_of(Config::from_json(json));
  if (file.size() != 0) config.file.emplace(file.c_str(), file.size());
  config.standalone = standalone;
  return config;
}

/// The effective configuration as JSON, which hides secrets, and each backend's parameters in full.
nb::tuple effective(const Config& self) {
  const Config whole = value_of(without_gil([&] { return self.effective(); }));
  nb::list parameters;
  for (const auto& [backend, values] : whole.backends.value_or(Backends::none())) {
    for (const auto& [name, value] : values)
      parameters.append(nb::make_tuple(backend, name, value));
  }
  return nb::make_tuple(text(value_of(whole.to_json())), parameters);
}

Handle<Runtime> start(const Config& config) {
  if (is_detached()) check({Code::shut_down, "the interpreter is exiting"});
  return Handle(value_of(without_gil([&] { return Runtime::start(config); })));
}

Handle<Cache> open(RuntimeHandle self, std::string model, std::string revision, std::string dtype,
                   std::string layout, std::uint32_t block_tokens,
                   const std::vector<PartFields>& parts, const std::vector<GroupFields>& groups) {
  CacheSpec spec{std::move(model), std::move(revision), std::move(dtype), std::move(layout),
                 block_tokens};
  for (const auto& [name, size_bytes, layers] : parts)
    spec.parts.push_back({name, size_bytes, layers});
  for (const auto& [name, members] : groups) spec.groups.push_back({name, members});
  return Handle(value_of(without_gil([&] { return self->open(spec); })));
}

nb::tuple statistics(RuntimeHandle self) {
  const auto [hits, disk, cluster, memory, store] = without_gil([&] { return self->statistics(); });
  return nb::make_tuple(
      nb::make_tuple(hits.memory, hits.disk, hits.peer, hits.peer_memory, hits.peer_disk,
                     hits.store),
      nb::make_tuple(disk.used_bytes, disk.read_bytes, disk.gds_read_bytes, disk.written_bytes,
                     disk.spills_waiting, disk.spills_written, disk.spills_failed,
                     disk.spills_dropped, disk.checksum_failures, disk.io_errors,
                     disk.uses_io_uring, disk.uses_direct_io, disk.parts_found,
                     disk.spills_declined, disk.parts_rewritten, disk.disks_in_use),
      nb::make_tuple(cluster.is_leader, cluster.has_leader, cluster.nodes, cluster.mapped_bytes,
                     cluster.received_bytes, cluster.sent_bytes, cluster.checksum_failures),
      nb::make_tuple(memory.retained_bytes),
      nb::make_tuple(store.is_usable, store.used_bytes, store.parts, store.read_bytes,
                     store.written_bytes, store.requests, store.errors, store.checksum_failures,
                     store.uploads_waiting, store.uploads_written, store.uploads_failed,
                     store.uploads_dropped));
}

void start_tracing(RuntimeHandle self, std::size_t capacity, nb::handle sink) {
  TraceOptions options{.capacity = capacity};
  if (!sink.is_none()) {
    options.sink = [held = hold(sink)](const Spans& spans) {
      with_gil([&] { call_unraisably(held.get(), to_python(spans)); });
    };
  }
  check(without_gil([&] { return self->start_tracing(std::move(options)); }));
}

}  // namespace

void bind_runtime(nb::module_& module) {
  nb::class_<Config>(module, "Config").def("effective", effective);
  module.def("config_of", config_of);
  module.def("start", start);

  nb::class_<Handle<Runtime>>(module, "Runtime")
      .def("open", open)
      .def("prepare_gpu",
           [](RuntimeHandle self, std::int16_t index) {
             check(without_gil([&] { return self->prepare_gpu(index); }));
           })
      .def("statistics", statistics)
      .def("metrics",
           [](RuntimeHandle self) {
             return text(value_of(without_gil([&] { return self->metrics(); })));
           })
      .def("correlation", [](RuntimeHandle self) { return Handle(self->correlation()); })
      .def("start_tracing", start_tracing, nb::arg(), nb::arg().none())
      .def("take_spans",
           [](RuntimeHandle self) {
             return to_python(value_of(without_gil([&] { return self->take_spans(); })));
           })
      .def("stop_tracing",
           [](RuntimeHandle self) {
             return to_python(value_of(without_gil([&] { return self->stop_tracing(); })));
           })
      .def("shutdown", [](RuntimeHandle self) { without_gil([&] { self->shutdown(); }); });
}

}  // namespace kvactor::python
