#pragma once

#include "python/native/interpreter.hpp"

namespace kvactor::python {

/// Calls Python code, and throws what it raises.
template <class... Values>
nb::object call_python(nb::handle function, const Values&... values) {
  const nb::tuple arguments = nb::make_tuple(values...);
  return checked(
      without_unwinding([&] { return PyObject_CallObject(function.ptr(), arguments.ptr()); }));
}

/// A function or class of the package's Python code. That code imports the extension, so this is
/// looked up at its first use, and then kept for good. Requires the GIL.
class Imported {
 public:
  constexpr Imported(const char* module, const char* name) : module_(module), name_(name) {}

  nb::handle get() {
    if (object_ == nullptr) look_up();
    return object_;
  }
  PyTypeObject* type() { return reinterpret_cast<PyTypeObject*>(get().ptr()); }

  template <class... Values>
  nb::object operator()(const Values&... values) {
    return call_python(get(), values...);
  }

 private:
  [[gnu::cold]] void look_up() {
    const nb::object module =
        checked(without_unwinding([this] { return PyImport_ImportModule(module_); }));
    object_ = nb::getattr(module, name_).release().ptr();
  }

  const char* module_;
  const char* name_;
  PyObject* object_ = nullptr;
};

}  // namespace kvactor::python
