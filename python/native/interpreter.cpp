#include "python/native/interpreter.hpp"

#include <atomic>
#include <chrono>
#include <mutex>
#include <system_error>
#include <thread>

#include <pthread.h>

namespace kvactor::python {
namespace {

constexpr std::chrono::milliseconds grace(500);

PyInterpreterState* interpreter = nullptr;

// A step and the exit each write one of these and then read the other, so at least one of the two
// sees the other.
std::atomic<bool> is_exiting{false};
std::atomic<int> steps{0};

thread_local bool is_runtime_thread = false;

/// Thread states are made and deleted without the GIL, under a lock of the interpreter that a
/// forked child of Python 3.11 takes before it has reset it. So this mutex holds off `fork`
/// meanwhile.
std::mutex thread_states;

/// From 3.13 on, `os.fork` holds that lock itself, and would deadlock with ours.
bool guards_thread_states() {
  return Py_Version < 0x030D0000;
}

/// Runs `step` with any pending Python exception set aside, since a destructor may get here while
/// one is propagating.
void run_apart_from_exceptions(const std::function<void()>& step) {
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  try {
    step();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
    PyErr_WriteUnraisable(nullptr);
  }
  PyErr_Restore(type, value, traceback);
}

}  // namespace

void with_gil(const std::function<void()>& step) {
  ++steps;
  if (!is_exiting) {
    PyThreadState* made = nullptr;
    if (PyGILState_GetThisThreadState() == nullptr) {
      is_runtime_thread = true;
      if (guards_thread_states()) {
        const std::lock_guard lock(thread_states);
        made = PyThreadState_New(interpreter);
      }
    }
    without_unwinding([&] {
      const PyGILState_STATE before = PyGILState_Ensure();
      run_apart_from_exceptions(step);
      if (made != nullptr) PyThreadState_Clear(made);
      PyGILState_Release(before);
    });
    if (made != nullptr) {
      const std::lock_guard lock(thread_states);
      PyThreadState_Delete(made);
    }
  }
  --steps;
}

Held hold(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* held) { with_gil([held] { Py_DecRef(held); }); }};
}

nb::object call_unraisably(PyObject* function, const nb::tuple& arguments) {
  PyObject* result = nullptr;
  without_unwinding([&] {
    result = PyObject_CallObject(function, arguments.ptr());
    if (result != nullptr) return;
    if (!is_runtime_thread && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) != 0) {
      PyErr_Clear();
      PyErr_SetInterrupt();
    } else {
      PyErr_WriteUnraisable(function);
    }
  });
  return nb::steal(result);
}

void drop(Runtime& runtime) {
  Runtime last = std::move(runtime);
  if (!is_runtime_thread) return;
  ++steps;
  try {
    std::thread([last = std::move(last)]() mutable {
      last = Runtime();
      --steps;
    }).detach();
  } catch (const std::system_error&) {
    --steps;
  }
}

void attach_to_interpreter() {
  interpreter = PyInterpreterState_Get();
  pthread_atfork([] { thread_states.lock(); }, [] { thread_states.unlock(); },
                 [] {
                   // A child lacks the threads whose steps are counted.
                   steps = 0;
                   thread_states.unlock();
                 });
}

void detach_from_interpreter() {
  const WithoutGil released;
  is_exiting = true;
  const auto end = std::chrono::steady_clock::now() + grace;
  while (steps > 0 && std::chrono::steady_clock::now() < end) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

bool is_detached() {
  return is_exiting;
}

}  // namespace kvactor::python
