#include <string>

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/native/module.hpp"
#include "python/native/pending.hpp"

namespace kvactor::python {
namespace {

using CacheHandle = const Handle<Cache>&;
using Session = Handle<WriteSession>;
using Names = std::vector<std::string>;

template <class Call>
Pending submit(nb::handle owner, Call call) {
  Held held = hold(owner);
  return {without_gil(call), std::move(held)};
}

/// For the calls that take keys and options alone.
template <class T>
auto by_keys(Operation<T> (Cache::*call)(std::span<const Key>, const Options&) const noexcept) {
  return [call](CacheHandle self, const nb::list& list, const Options& options, nb::handle owner) {
    const auto keys = keys_of(list);
    return submit(owner, [&] { return (*self.*call)(keys, options); });
  };
}

template <class Started>
auto by_buffers(Started (Cache::*call)(std::span<const Key>, Buffers, const Options&)
                    const noexcept) {
  return [call](CacheHandle self, const nb::list& list, const Buffers& buffers,
                const Options& options, nb::handle owner) {
    const auto keys = keys_of(list);
    return submit(owner, [&] { return (*self.*call)(keys, buffers, options); });
  };
}

template <class T>
auto by_options(Operation<T> (Cache::*call)(const Options&) const noexcept) {
  return [call](CacheHandle self, const Options& options, nb::handle owner) {
    return submit(owner, [&] { return (*self.*call)(options); });
  };
}

void bind_options(nb::module_& module) {
  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def("timeout", [](Options& self, std::int64_t ns) { self.timeout = Duration(ns); })
      .def("refuse_when_full", [](Options& self) { self.when_full = WhenFull::refuse; })
      .def("skip_first", [](Options& self, std::size_t blocks) { self.skip = Mask::first(blocks); })
      .def("skip", [](Options& self, std::vector<bool> flags) { self.skip = std::move(flags); })
      .def("parts", [](Options& self, Names names) { self.parts = std::move(names); })
      .def("groups", [](Options& self, Names names) { self.groups = std::move(names); })
      .def("after_nothing", [](Options& self) { self.after = After::nothing(); })
      .def("after_stream",
           [](Options& self, std::uintptr_t stream) {
             self.after = reinterpret_cast<Stream>(stream);
           })
      .def("after_event",
           [](Options& self, std::uintptr_t event) { self.after = reinterpret_cast<Event>(event); })
      .def("trace_id", [](Options& self, std::string id) { self.trace_id = std::move(id); })
      .def("external_id", [](Options& self, std::uint64_t id) { self.external_id = id; });

  nb::class_<Query>(module, "Query")
      .def_static("prefix", Query::prefix)
      .def_static("batch", Query::batch)
      .def_static("sliding_window", Query::sliding_window);
}

nb::list derive_keys(CacheHandle self, const nb::bytes& packed, const nb::bytes& salt) {
  const auto tokens = integers_of(packed);
  const std::string_view salt_bytes(salt.c_str(), salt.size());
  const auto keys = without_gil([&] { return self->keys(tokens, salt_bytes); });
  return list_of(keys, [](const Key& key) { return to_python(key); });
}

}  // namespace

void bind_cache(nb::module_& module) {
  bind_options(module);

  nb::class_<Session>(module, "Session")
      .def("report", [](const Session& self) { return to_python(self->report()); })
      .def("token", [](const Session& self) { return text(self->token()); });

  nb::class_<Handle<Cache>>(module, "Cache")
      .def("keys", derive_keys)
      .def("match",
           [](CacheHandle self, const nb::list& list, Query query, const Options& options,
              nb::handle owner) {
             const auto keys = keys_of(list);
             return submit(owner, [&] { return self->match(keys, query, options); });
           })
      .def("load", by_buffers(&Cache::load))
      .def("save", by_buffers(&Cache::save))
      .def("prefetch", by_keys(&Cache::prefetch))
      .def("inspect", by_keys(&Cache::inspect))
      .def("remove", by_keys(&Cache::remove))
      .def("reset", by_options(&Cache::reset))
      .def("flush", by_options(&Cache::flush))
      .def("begin_write",
           [](CacheHandle self, const nb::list& list, std::int64_t expiry_ns,
              const Options& options, nb::handle owner) {
             const auto keys = keys_of(list);
             return submit(owner,
                           [&] { return self->begin_write(keys, Duration(expiry_ns), options); });
           })
      .def("join_write",
           [](CacheHandle self, const std::string& token, const nb::list& list,
              const Options& options, nb::handle owner) {
             const auto keys = keys_of(list);
             return submit(owner, [&] { return self->join_write(token, keys, options); });
           })
      .def("write",
           [](CacheHandle self, const Session& session, const Buffers& buffers,
              const Options& options, nb::handle owner) {
             return submit(owner, [&] { return self->write(*session, buffers, options); });
           })
      .def("finish_write",
           [](CacheHandle self, const Session& session, const Options& options, nb::handle owner) {
             return submit(owner, [&] { return self->finish_write(*session, options); });
           })
      .def("subscribe", [](CacheHandle self, std::size_t capacity) {
        return Handle(
            value_of(without_gil([&] { return self->subscribe({.capacity = capacity}); })));
      });
}

}  // namespace kvactor::python
