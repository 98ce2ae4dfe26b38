#include "python/native/pending.hpp"

#include <algorithm>
#include <chrono>

#include "python/native/base_class.hpp"
#include "python/native/imported.hpp"
#include "python/native/module.hpp"

namespace kvactor::python {
namespace {

constinit Imported operation_class{"kvactor._operation", "Operation"};
constinit Imported load_class{"kvactor._operation", "Load"};
constinit Imported python_status_of{"kvactor._errors", "status_of"};

/// The longest that a wait keeps Ctrl-C waiting.
constexpr Duration wait_slice = std::chrono::milliseconds(50);

nb::object fields_of(const Report& report) {
  return to_python(report);
}

nb::object fields_of(const WriteSession& session) {
  return nb::cast(Handle(session));
}

nb::object fields_of(const Inspection& inspection) {
  const auto packed = [](const auto& values) { return nb::bytes(values.data(), values.size()); };
  return nb::make_tuple(list_of(inspection.parts, text), packed(inspection.states),
                        packed(inspection.tiers), packed(inspection.block_tiers));
}

nb::object fields_of(const Epoch& epoch) {
  return nb::int_(epoch.counter);
}

nb::object fields_of(const Flushed& flushed) {
  return nb::int_(flushed.dropped_parts);
}

/// A hung GPU may still use the buffers, so their owners are never freed.
void keep_for_good(nb::handle cache, nb::handle arrays) {
  cache.inc_ref();
  arrays.inc_ref();
}

nb::object wait_method(const Invocation& call) {
  const Arguments given(call, {.method = "wait", .keyword_only = {Parameter::check}});
  auto& pending = inside<Pending>(call.self);
  const nb::handle value = pending.value();
  if (!pending.status().ok() && (!given[Parameter::check] || nb::bool_(given[Parameter::check]))) {
    check(pending.status(), pending.gives_report() ? value : Py_None);
  }
  return nb::borrow(value);
}

nb::object status_method(const Invocation& call) {
  const Arguments none(call, {.method = "status"});
  auto& pending = inside<Pending>(call.self);
  pending.value();
  return python_status_of(to_python(pending.status()));
}

nb::object wait_for_method(const Invocation& call) {
  const Arguments given(call, {.method = "wait_for", .positional = {Parameter::limit}});
  const Duration limit = duration_of(given[Parameter::limit], "limit");
  return nb::bool_(inside<Pending>(call.self).wait_for(limit));
}

nb::object ready_method(const Invocation& call) {
  const Arguments none(call, {.method = "ready"});
  return nb::bool_(inside<Pending>(call.self).wait_for(Duration::zero()));
}

nb::object cancel_method(const Invocation& call) {
  const Arguments none(call, {.method = "cancel"});
  inside<Pending>(call.self).cancel();
  return nb::none();
}

nb::object close_method(const Invocation& call) {
  const Arguments none(call, {.method = "close"});
  inside<Pending>(call.self).close();
  return nb::none();
}

nb::object then_method(const Invocation& call) {
  const Arguments given(call, {.method = "_then", .positional = {Parameter::callback}});
  inside<Pending>(call.self).then(given[Parameter::callback]);
  return nb::none();
}

nb::object wait_layer_method(const Invocation& call) {
  const Arguments given(call,
                        {.method = "_wait_layer",
                         .positional = {Parameter::layer, Parameter::limit, Parameter::stream}});
  std::optional<Stream> stream;
  if (const auto handle = given.unless_none(Parameter::stream)) {
    stream = reinterpret_cast<Stream>(nb::cast<std::uintptr_t>(handle));
  }
  return inside<Pending>(call.self).wait_layer(
      nb::cast<std::uint32_t>(given[Parameter::layer]),
      Duration(nb::cast<std::int64_t>(given[Parameter::limit])), stream);
}

}  // namespace

Pending::~Pending() {
  if (!owners_.cache || wait_for(Duration::zero())) return;
  auto keep = [cache = hold(owners_.cache), arrays = hold(owners_.arrays)](const Status& result) {
    if (result.code() != Code::buffers_not_released) return;
    with_gil([&] { keep_for_good(cache.get(), arrays.get()); });
  };
  const WithoutGil released;
  std::visit([&](const auto& operation) { operation.then(std::move(keep)); }, operation_);
}

bool Pending::completes_within(Duration limit) const {
  const auto wait = [&](Duration most) {
    return std::visit([&](const auto& operation) { return operation.wait_for(most); }, operation_);
  };
  // A poll keeps the GIL: no thread asks for it under the operation's lock.
  return wait(Duration::zero()) ||
         (limit > Duration::zero() && without_gil([&] { return wait(limit); }));
}

bool Pending::completes_in_slices(Duration limit) {
  if (completes_within(Duration::zero())) return true;
  const auto begun = std::chrono::steady_clock::now();
  for (Duration left = limit; left > Duration::zero();
       left = limit - (std::chrono::steady_clock::now() - begun)) {
    if (completes_within(std::min(left, wait_slice))) return true;
    if (without_unwinding(PyErr_CheckSignals) != 0) {
      // Freeing the arrays may run Python code, so the exception is set aside until then.
      nb::python_error raised;
      close();
      throw nb::python_error(std::move(raised));
    }
  }
  return false;
}

bool Pending::wait_for(Duration limit) {
  if (!completes_in_slices(limit)) return false;
  if (owners_.cache) release_owners(code());
  return true;
}

nb::handle Pending::value() {
  if (value_) return value_;
  completes_in_slices(forever);
  std::visit(
      [this](const auto& operation) {
        auto result = operation.wait();
        release_owners(result.code());
        nb::object made = fields_of(*result);
        if (convert_) made = call_python(convert_, made);
        // Python code may have run meanwhile, and in it another thread's wait.
        if (value_) return;
        value_ = std::move(made);
        status_ = std::move(static_cast<Status&>(result));
      },
      operation_);
  return value_;
}

Code Pending::code() const {
  return std::visit([](const auto& operation) { return operation.wait().code(); }, operation_);
}

void Pending::release_owners(Code outcome) {
  const Owners owners = std::move(owners_);
  if (outcome == Code::buffers_not_released) keep_for_good(owners.cache, owners.arrays);
}

nb::object Pending::wait_layer(std::uint32_t layer, Duration limit,
                               std::optional<Stream> stream) const {
  const Load& load = std::get<Load>(operation_);
  const auto status = without_gil([&] { return load.wait_layer_for(layer, limit, stream); });
  if (!status) return nb::none();
  return to_python(*status);
}

void Pending::cancel() const {
  if (completes_within(Duration::zero())) return;
  const WithoutGil released;
  std::visit([](const auto& operation) { operation.cancel(); }, operation_);
}

void Pending::close() {
  cancel();
  // This takes one chunk's copy, so nothing needs to interrupt it.
  if (completes_within(forever) && owners_.cache) release_owners(code());
}

void Pending::then(nb::handle callback) const {
  auto run = [held = hold(callback)](const Status& /*result*/) {
    with_gil([&] { call_unraisably(held.get(), nb::tuple()); });
  };
  const WithoutGil released;
  std::visit([&](const auto& operation) { operation.then(std::move(run)); }, operation_);
}

std::array<PyObject*, 4> Pending::references() const {
  const bool is_idle =
      owners_.cache && completes_within(Duration::zero()) && code() != Code::buffers_not_released;
  if (!is_idle) return {convert_.ptr(), value_.ptr()};
  return {convert_.ptr(), value_.ptr(), owners_.cache.ptr(), owners_.arrays.ptr()};
}

nb::object to_python(Pending::Any operation, Pending::Owners owners, nb::handle convert) {
  Imported& kind = std::holds_alternative<Load>(operation) ? load_class : operation_class;
  return make_instance<Pending>(kind.type(), std::move(operation), std::move(owners), convert);
}

void bind_operations(nb::module_& module) {
  add_base_class<Pending>(
      module, "kvactor._native.Pending",
      {method<wait_method>("wait",
                           "wait($self, *, check=True)\n--\n\n"
                           "Blocks until it completes. A failure raises `Error`, unless `check` is "
                           "false."),
       method<status_method>("status",
                             "status($self)\n--\n\n"
                             "Blocks until it completes, and says how it ended."),
       method<wait_for_method>("wait_for",
                               "wait_for($self, limit)\n--\n\n"
                               "Blocks for at most `limit`, without cancelling. Returns whether it "
                               "is complete."),
       method<ready_method>("ready", "ready($self)\n--\n\nSays whether it is complete."),
       method<cancel_method>("cancel",
                             "cancel($self)\n--\n\n"
                             "Asks the operation to stop early. The buffers are still in use until "
                             "it completes."),
       method<close_method>("close",
                            "close($self)\n--\n\n"
                            "Cancels it unless it is complete, and waits until the buffers are "
                            "free."),
       method<then_method>("_then", "_then($self, callback)\n--\n\n"),
       method<wait_layer_method>("_wait_layer", "_wait_layer($self, layer, limit, stream)\n--\n\n"),
       {"__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS, nullptr}});
}

}  // namespace kvactor::python
