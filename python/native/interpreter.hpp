#pragma once

// Crossing between the interpreter and the runtime, in a process that may fork or exit at any time.

#include <functional>
#include <memory>
#include <utility>

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include "kvactor/runtime.hpp"

namespace kvactor::python {

namespace nb = nanobind;

/// Before 3.14, a finalising interpreter ends each thread that asks for the GIL with
/// `pthread_exit`, and unwinding through `noexcept` frames would abort the process. This parks the
/// thread instead, as 3.14 does. `step` may run Python code, but must hold nothing with a
/// destructor meanwhile.
template <class Step>
// A forced unwind has no object, so the C++ library binds the handler's reference to null.
[[gnu::no_sanitize("undefined")]] auto without_unwinding(Step step) {
  try {
    return step();
  } catch (abi::__forced_unwind&) {
    while (true) pause();
  }
}

/// Releases the GIL while it lives. Every call into the runtime that may wait or take long is made
/// under one, since the runtime's threads may want the GIL.
class WithoutGil {
 public:
  WithoutGil() : thread_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    without_unwinding([this] { PyEval_RestoreThread(thread_); });
  }

 private:
  PyThreadState* thread_;
};

template <class Call>
auto without_gil(Call call) {
  const WithoutGil released;
  return call();
}

/// Runs `step` with the GIL, from any thread, unless the interpreter is exiting.
void with_gil(const std::function<void()>& step);

/// Takes the new reference that a function of Python's C API gave, or throws its exception.
inline nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// Like `nb::object`, for what may be the last reference to a caller's object. Dropping that can
/// run Python code, which needs `without_unwinding`.
class Reference : public nb::handle {
 public:
  Reference() = default;
  Reference(nb::object object) noexcept : nb::handle(object.release()) {}
  Reference(const Reference& other) noexcept : nb::handle(other.inc_ref()) {}
  Reference(Reference&& other) noexcept : nb::handle(std::exchange(other.m_ptr, nullptr)) {}
  Reference& operator=(Reference other) noexcept {
    std::swap(m_ptr, other.m_ptr);
    return *this;
  }
  ~Reference() {
    without_unwinding([this] { Py_XDECREF(m_ptr); });
  }
};

/// A reference that any thread may drop. Once the interpreter is exiting, it is leaked.
using Held = std::shared_ptr<PyObject>;
Held hold(nb::handle object);

/// Requires the GIL. What the call raises goes to `sys.unraisablehook`, and the result is then
/// null. Ctrl-C is raised again once the caller is back in Python.
nb::object call_unraisably(PyObject* function, const nb::tuple& arguments);

template <class T>
void drop(T& handle) {
  handle = T();
}
/// A runtime cannot join its threads from one of them, so on those a new thread destroys it.
void drop(Runtime& runtime);

/// Owns one of the runtime's handles inside a Python object. It is destroyed without the GIL, since
/// the last handle may wait for callbacks.
template <class T>
class Handle {
 public:
  Handle() = default;
  explicit Handle(T value) : value_(std::move(value)) {}
  Handle(Handle&&) noexcept = default;
  Handle& operator=(Handle&& other) noexcept {
    std::swap(value_, other.value_);
    return *this;
  }
  ~Handle() {
    const WithoutGil released;
    drop(value_);
  }

  const T& operator*() const { return value_; }
  const T* operator->() const { return &value_; }

 private:
  T value_;
};

/// Call it once, on import.
void attach_to_interpreter();
/// For `atexit`: from now on `with_gil` does nothing. It waits a moment for the steps in progress.
void detach_from_interpreter();
[[nodiscard]] bool is_detached();

}  // namespace kvactor::python
