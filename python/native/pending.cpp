#include "python/native/pending.hpp"

#include <array>

#include <nanobind/stl/optional.h>

#include "python/native/module.hpp"

namespace kvactor::python {
namespace {

/// A hung GPU may still use the buffers, so they are never freed.
void keep_if_in_use(const Status& result, const Held& owner) {
  if (result.code() == Code::buffers_not_released) with_gil([&] { Py_IncRef(owner.get()); });
}

nb::object to_value(const Report& report) {
  return to_python(report);
}

nb::object to_value(const WriteSession& session) {
  return nb::cast(Handle(session));
}

nb::object to_value(const Inspection& inspection) {
  return nb::make_tuple(list_of(inspection.parts, text),
                        nb::bytes(inspection.states.data(), inspection.states.size()));
}

nb::object to_value(const Epoch& epoch) {
  return nb::int_(epoch.counter);
}

nb::object to_value(const Flushed& flushed) {
  return nb::int_(flushed.dropped_parts);
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (nb::inst_ready(self)) {
    PyObject* const owner = nb::inst_ptr<Pending>(self)->idle_owner();
    Py_VISIT(owner);
  }
  return 0;
}

}  // namespace

Pending::~Pending() {
  if (!owner_ || wait_for(Duration::zero())) return;
  const WithoutGil released;
  std::visit(
      [&](const auto& operation) {
        operation.then(
            [owner = std::move(owner_)](const Status& result) { keep_if_in_use(result, owner); });
      },
      operation_);
}

bool Pending::wait_for(Duration limit) {
  const auto wait = [&](Duration most) {
    return std::visit([&](const auto& operation) { return operation.wait_for(most); }, operation_);
  };
  // A poll keeps the GIL: no thread asks for it under the operation's lock.
  const bool is_complete = wait(Duration::zero()) ||
                           (limit > Duration::zero() && without_gil([&] { return wait(limit); }));
  if (is_complete) release_owner();
  return is_complete;
}

void Pending::release_owner() {
  const Held owner = std::move(owner_);
  if (!owner) return;
  std::visit([&](const auto& operation) { keep_if_in_use(operation.wait(), owner); }, operation_);
}

nb::object Pending::wait_layer(std::uint32_t layer, Duration limit,
                               std::optional<Stream> stream) const {
  const Load& load = std::get<Load>(operation_);
  const auto status = without_gil([&] { return load.wait_layer_for(layer, limit, stream); });
  if (!status) return nb::none();
  return to_python(*status);
}

void Pending::cancel() const {
  const WithoutGil released;
  std::visit([](const auto& operation) { operation.cancel(); }, operation_);
}

void Pending::then(nb::handle callback) const {
  auto run = [held = hold(callback)](const Status& /*result*/) {
    with_gil([&] { call_unraisably(held.get(), nb::tuple()); });
  };
  const WithoutGil released;
  std::visit([&](const auto& operation) { operation.then(std::move(run)); }, operation_);
}

nb::tuple Pending::result() const {
  return std::visit(
      [](const auto& operation) {
        const auto result = operation.wait();
        return nb::make_tuple(to_python(result.status()), to_value(*result));
      },
      operation_);
}

PyObject* Pending::idle_owner() const {
  const auto is_idle = [](const auto& operation) {
    return operation.ready() && operation.wait().code() != Code::buffers_not_released;
  };
  return owner_ && std::visit(is_idle, operation_) ? owner_.get() : nullptr;
}

void bind_operations(nb::module_& module) {
  static const std::array<PyType_Slot, 2> slots{
      {{Py_tp_traverse, reinterpret_cast<void*>(traverse)}, {0, nullptr}}};
  nb::class_<Pending>(module, "Pending", nb::type_slots(slots.data()))
      .def("wait_for", [](Pending& self, std::int64_t ns) { return self.wait_for(Duration(ns)); })
      .def(
          "wait_layer",
          [](const Pending& self, std::uint32_t layer, std::int64_t ns,
             std::optional<std::uintptr_t> stream) {
            return self.wait_layer(
                layer, Duration(ns),
                stream ? std::optional(reinterpret_cast<Stream>(*stream)) : std::nullopt);
          },
          nb::arg(), nb::arg(), nb::arg().none())
      .def("cancel", &Pending::cancel)
      .def("then", &Pending::then)
      .def("result", &Pending::result);
}

}  // namespace kvactor::python
