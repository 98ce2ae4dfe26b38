// The base class of `Cache`, with the calls that start an operation.

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <vector>

#include "python/native/base_class.hpp"
#include "python/native/buffers.hpp"
#include "python/native/imported.hpp"
#include "python/native/module.hpp"
#include "python/native/options.hpp"
#include "python/native/pending.hpp"

namespace kvactor::python {
namespace {

using CacheHandle = const Handle<Cache>&;
using Session = Handle<WriteSession>;

constinit Imported python_inspection_of{"kvactor._reports", "inspection_of"};
constinit Imported epoch_class{"kvactor._reports", "Epoch"};
constinit Imported flushed_class{"kvactor._reports", "Flushed"};

// A match or a load up to these sizes keeps the GIL. It takes microseconds and waits for no other
// thread, whereas taking the GIL back from a busy thread takes milliseconds.
constexpr std::size_t short_match_keys = 1024;
constexpr std::uint64_t small_load_bytes = 64_KiB;

/// What a `kvactor.Cache` holds.
struct Calls {
  Handle<Cache> cache;
  /// The runtime's `kvactor.Correlation`.
  Reference correlation;
  /// How many blocks fit in `small_load_bytes`.
  std::size_t small_load_blocks = 0;

  [[nodiscard]] std::array<PyObject*, 1> references() const { return {correlation.ptr()}; }
};

void attach_cache(Calls& self, const nb::tuple& arguments) {
  const Cache& cache = *nb::cast<CacheHandle>(arguments[0]);
  std::uint64_t block_bytes = 0;
  for (const auto& part : cache.spec().parts) block_bytes += part.size_bytes;
  self = {Handle(cache), nb::object(arguments[1]),
          small_load_bytes / std::max<std::uint64_t>(block_bytes, 1)};
}

/// A call of a cache, with its arguments matched and its options converted.
struct CacheCall {
  CacheCall(const Invocation& call, Signature signature)
      : self(call.self),
        calls(inside<Calls>(call.self)),
        given(call, with_options(signature)),
        options(options_of(given, calls.correlation)) {}

  static const Signature& with_options(Signature& signature) {
    signature.takes_options = true;
    return signature;
  }

  [[nodiscard]] std::vector<Key> keys() const { return keys_of(given[Parameter::keys]); }
  [[nodiscard]] const WriteSession& session() const {
    return *nb::cast<const Session&>(given[Parameter::session]);
  }

  /// Calls `start(cache)`, and makes the Python object of the operation that it gives.
  template <class Start>
  nb::object submit(Start start, nb::handle convert = {}, bool keeps_gil = false,
                    Reference arrays = {}) const {
    auto operation = [&] {
      std::optional<WithoutGil> released;
      if (!keeps_gil) released.emplace();
      return start(*calls.cache);
    }();
    return to_python(std::move(operation), {nb::borrow(self), std::move(arrays)}, convert);
  }

  /// Like `submit`, for `start(cache, buffers)`, which copies to or from `memory`.
  template <class Start>
  nb::object submit_copy(CallerMemory memory, Start start, bool is_small = false) const {
    const nb::handle on_gpus = memory.arrays.on_gpus;
    const After::Kind after = options.after.kind();
    if (on_gpus && after == After::Kind::unset) {
      call_python(nb::getattr(on_gpus, "order_default_streams"));
    }
    // The first call that names a GPU or a stream waits for CUDA to start.
    const bool uses_cuda = on_gpus || after == After::Kind::stream || after == After::Kind::event;
    return submit([&](const Cache& cache) { return start(cache, std::move(memory.buffers)); }, {},
                  is_small && !uses_cuda, std::move(memory.arrays.owner));
  }

  nb::handle self;
  const Calls& calls;
  Arguments given;
  Options options;
};

nb::object match_method(const Invocation& invocation) {
  const CacheCall call(invocation, {.method = "match",
                                    .positional = {Parameter::keys, Parameter::query},
                                    .optional = 1,
                                    .keyword_only = {Parameter::window}});
  const Query query = query_of(call.given);
  const auto keys = call.keys();
  return call.submit([&](const Cache& cache) { return cache.match(keys, query, call.options); }, {},
                     keys.size() <= short_match_keys);
}

nb::object load_method(const Invocation& invocation) {
  const CacheCall call(invocation,
                       {.method = "load", .positional = {Parameter::keys, Parameter::buffers}});
  const auto keys = call.keys();
  return call.submit_copy(
      destination_of(call.given[Parameter::buffers], keys.size(), call.options),
      [&](const Cache& cache, Buffers buffers) {
        return cache.load(keys, std::move(buffers), call.options);
      },
      keys.size() <= call.calls.small_load_blocks);
}

nb::object save_method(const Invocation& invocation) {
  const CacheCall call(invocation,
                       {.method = "save", .positional = {Parameter::keys, Parameter::buffers}});
  const auto keys = call.keys();
  return call.submit_copy(source_of(call.given[Parameter::buffers], keys.size()),
                          [&](const Cache& cache, Buffers buffers) {
                            return cache.save(keys, std::move(buffers), call.options);
                          });
}

nb::object prefetch_method(const Invocation& invocation) {
  const CacheCall call(invocation, {.method = "prefetch", .positional = {Parameter::keys}});
  const auto keys = call.keys();
  return call.submit([&](const Cache& cache) { return cache.prefetch(keys, call.options); });
}

nb::object inspect_method(const Invocation& invocation) {
  const CacheCall call(invocation, {.method = "inspect", .positional = {Parameter::keys}});
  const auto keys = call.keys();
  return call.submit([&](const Cache& cache) { return cache.inspect(keys, call.options); },
                     python_inspection_of.get());
}

nb::object retain_method(const Invocation& invocation) {
  const CacheCall call(invocation,
                       {.method = "retain", .positional = {Parameter::keys, Parameter::seconds}});
  const Duration duration = duration_of(call.given[Parameter::seconds], "seconds");
  const auto keys = call.keys();
  return call.submit(
      [&](const Cache& cache) { return cache.retain(keys, duration, call.options); });
}

nb::object release_method(const Invocation& invocation) {
  const CacheCall call(invocation, {.method = "release", .positional = {Parameter::keys}});
  const auto keys = call.keys();
  return call.submit([&](const Cache& cache) { return cache.release(keys, call.options); });
}

nb::object remove_method(const Invocation& invocation) {
  const CacheCall call(invocation, {.method = "remove", .positional = {Parameter::keys}});
  const auto keys = call.keys();
  return call.submit([&](const Cache& cache) { return cache.remove(keys, call.options); });
}

nb::object reset_method(const Invocation& invocation) {
  const CacheCall call(invocation, {.method = "reset"});
  return call.submit([&](const Cache& cache) { return cache.reset(call.options); },
                     epoch_class.get());
}

nb::object flush_method(const Invocation& invocation) {
  const CacheCall call(invocation, {.method = "flush"});
  return call.submit([&](const Cache& cache) { return cache.flush(call.options); },
                     flushed_class.get());
}

nb::object begin_write_method(const Invocation& invocation) {
  const CacheCall call(invocation,
                       {.method = "_begin_write",
                        .positional = {Parameter::keys, Parameter::expiry, Parameter::convert}});
  const Duration expiry = duration_of(call.given[Parameter::expiry], "expiry");
  const auto keys = call.keys();
  return call.submit(
      [&](const Cache& cache) { return cache.begin_write(keys, expiry, call.options); },
      call.given[Parameter::convert]);
}

nb::object join_write_method(const Invocation& invocation) {
  const CacheCall call(invocation,
                       {.method = "_join_write",
                        .positional = {Parameter::token, Parameter::keys, Parameter::convert}});
  const std::string token = text_of(call.given[Parameter::token], "token");
  const auto keys = call.keys();
  return call.submit(
      [&](const Cache& cache) { return cache.join_write(token, keys, call.options); },
      call.given[Parameter::convert]);
}

nb::object write_method(const Invocation& invocation) {
  const CacheCall call(
      invocation, {.method = "_write", .positional = {Parameter::session, Parameter::buffers}});
  const WriteSession& session = call.session();
  return call.submit_copy(source_of(call.given[Parameter::buffers], session.report().codes.size()),
                          [&](const Cache& cache, Buffers buffers) {
                            return cache.write(session, std::move(buffers), call.options);
                          });
}

nb::object finish_write_method(const Invocation& invocation) {
  const CacheCall call(invocation, {.method = "_finish_write", .positional = {Parameter::session}});
  const WriteSession& session = call.session();
  return call.submit([&](const Cache& cache) { return cache.finish_write(session, call.options); });
}

nb::list derive_keys(CacheHandle self, nb::handle given, const nb::bytes& salt) {
  const auto tokens = integers_of(given, "tokens");
  const std::string_view salt_bytes(salt.c_str(), salt.size());
  const auto keys = without_gil([&] { return self->keys(tokens, salt_bytes); });
  return list_of(keys, [](const Key& key) { return to_python(key); });
}

}  // namespace

void bind_cache(nb::module_& module) {
  nb::class_<Session>(module, "Session")
      .def("report", [](const Session& self) { return to_python(self->report()); })
      .def("token", [](const Session& self) { return text(self->token()); });

  nb::class_<Handle<Cache>>(module, "Cache")
      .def("keys", derive_keys, nb::arg().none(), nb::arg())
      .def("subscribe", [](CacheHandle self, std::size_t capacity) {
        return Handle(
            value_of(without_gil([&] { return self->subscribe({.capacity = capacity}); })));
      });

  add_base_class<Calls>(
      module, "kvactor._native.Calls",
      {method<match_method>("match",
                            "match($self, keys, query='prefix', *, window=None, **options)\n--\n\n"
                            "Finds the cached prefix, every cached block, or the last `window` in "
                            "a row."),
       method<load_method>("load",
                           "load($self, keys, buffers, **options)\n--\n\n"
                           "Copies blocks into `buffers`. A failed block's buffers hold "
                           "unspecified bytes."),
       method<save_method>("save",
                           "save($self, keys, buffers, **options)\n--\n\n"
                           "Stores the blocks that the cache lacks. Pass the whole chain, and "
                           "`skip` what matched."),
       method<prefetch_method>(
           "prefetch",
           "prefetch($self, keys, **options)\n--\n\n"
           "Brings blocks from disks and other hosts into memory on this host."),
       method<inspect_method>(
           "inspect",
           "inspect($self, keys, **options)\n--\n\n"
           "The state and tier of each part. Unlike a match, it does not count as a use."),
       method<retain_method>("retain",
                             "retain($self, keys, seconds, **options)\n--\n\n"
                             "Has pools evict these blocks after all others, for at most an hour."),
       method<release_method>("release",
                              "release($self, keys, **options)\n--\n\n"
                              "Ends one `retainer`'s retention of these blocks. It removes none."),
       method<remove_method>("remove",
                             "remove($self, keys, **options)\n--\n\n"
                             "Drops blocks for good, from disks and other nodes too."),
       method<reset_method>("reset",
                            "reset($self, **options)\n--\n\n"
                            "Drops every block, and voids the loads and saves in flight."),
       method<flush_method>("flush",
                            "flush($self, **options)\n--\n\n"
                            "Waits until the blocks of the saves that have completed are durable "
                            "on disk."),
       method<begin_write_method>("_begin_write",
                                  "_begin_write($self, keys, expiry, convert, **options)\n--\n\n"),
       method<join_write_method>("_join_write",
                                 "_join_write($self, token, keys, convert, **options)\n--\n\n"),
       method<write_method>("_write", "_write($self, session, buffers, **options)\n--\n\n"),
       method<finish_write_method>("_finish_write",
                                   "_finish_write($self, session, **options)\n--\n\n")},
      {initializer<Calls, attach_cache>()});
}

}  // namespace kvactor::python
