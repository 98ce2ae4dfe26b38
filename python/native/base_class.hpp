#pragma once

// The base classes of `Cache`, `Operation`, `PagedLayout` and `Buffers`, which hold the methods
// that every load runs. They use Python's C API directly: nanobind would put each instance in a
// table and each call's keywords in a dict, and its classes cannot be mixed with `Coroutine`.

#include <cstddef>
#include <exception>
#include <initializer_list>
#include <new>
#include <utility>
#include <vector>

#include "python/native/arguments.hpp"

namespace kvactor::python {

/// A Python object that holds a `T`.
template <class T>
struct Instance {
  PyObject head;
  T value;
};

/// Requires that `object` is of the class that `add_base_class<T>` made, or of a subclass.
template <class T>
T& inside(nb::handle object) {
  return reinterpret_cast<Instance<T>*>(object.ptr())->value;
}

/// Makes an instance of `type`, which holds a `T`, without calling its `__init__`.
template <class T, class... Values>
nb::object make_instance(PyTypeObject* type, Values&&... values) {
  // An allocation may start the garbage collector, which runs Python code.
  nb::object made = checked(without_unwinding([type] { return PyType_GenericAlloc(type, 0); }));
  new (&inside<T>(made)) T{std::forward<Values>(values)...};
  return made;
}

/// Runs a step for the interpreter. If it throws, this sets Python's exception and returns null.
template <class Step>
PyObject* for_interpreter(Step step) {
  try {
    return without_unwinding(step).release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

/// `documentation` starts with the signature, in the form that `inspect.signature` reads.
template <nb::object (*function)(const Invocation&)>
PyMethodDef method(const char* name, const char* documentation) {
  const auto enter = [](PyObject* self, PyObject* const* values, Py_ssize_t positional,
                        PyObject* keywords) {
    return for_interpreter([&] {
      return function({self, values, static_cast<std::size_t>(positional), keywords});
    });
  };
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(+enter)),
          METH_FASTCALL | METH_KEYWORDS, documentation};
}

/// An `__init__` that takes its arguments by position.
template <class T, void (*function)(T&, const nb::tuple&)>
PyType_Slot initializer() {
  const auto enter = [](PyObject* self, PyObject* arguments, PyObject* /*keywords*/) {
    const nb::object none = nb::steal(for_interpreter([&] {
      function(inside<T>(self), nb::borrow<nb::tuple>(arguments));
      return nb::none();
    }));
    return none.is_valid() ? 0 : -1;
  };
  return {Py_tp_init, reinterpret_cast<void*>(+enter)};
}

/// Adds a class whose instances hold a `T`. Until `__init__` has run, that is a default `T`.
/// `T::references()` lists the objects, or nulls, that the garbage collector may follow.
template <class T>
PyTypeObject* add_base_class(nb::module_& module, const char* full_name,
                             std::initializer_list<PyMethodDef> methods,
                             std::vector<PyType_Slot> slots = {}) {
  const auto create = [](PyTypeObject* type, PyObject* /*arguments*/, PyObject* /*keywords*/) {
    return for_interpreter([type] { return make_instance<T>(type); });
  };
  const auto destroy = [](PyObject* self) {
    PyTypeObject* const type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    inside<T>(self).~T();
    PyObject_GC_Del(self);
    Py_DECREF(reinterpret_cast<PyObject*>(type));
  };
  const auto traverse = [](PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    for (PyObject* const reference : inside<T>(self).references()) Py_VISIT(reference);
    return 0;
  };
  // The class refers to this table for as long as the process lives.
  static auto* const table = new std::vector<PyMethodDef>(methods);
  table->emplace_back();
  slots.insert(slots.end(), {{Py_tp_new, reinterpret_cast<void*>(+create)},
                             {Py_tp_dealloc, reinterpret_cast<void*>(+destroy)},
                             {Py_tp_traverse, reinterpret_cast<void*>(+traverse)},
                             {Py_tp_methods, table->data()},
                             {0, nullptr}});
  PyType_Spec spec{full_name, sizeof(Instance<T>), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, slots.data()};
  auto* const type =
      reinterpret_cast<PyTypeObject*>(checked(PyType_FromSpec(&spec)).release().ptr());
  if (PyModule_AddType(module.ptr(), type) != 0) throw nb::python_error();
  return type;
}

}  // namespace kvactor::python
