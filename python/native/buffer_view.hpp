#pragma once

#include <string_view>

#include "python/native/interpreter.hpp"

namespace kvactor::python {

/// An object's memory, by the buffer protocol. It is false, and no exception is set, if the object
/// cannot give its memory in the form that `flags` ask for.
class BufferView {
 public:
  BufferView(nb::handle object, int flags) {
    if (PyObject_CheckBuffer(object.ptr()) == 0) return;
    is_valid_ = PyObject_GetBuffer(object.ptr(), &view_, flags) == 0;
    if (!is_valid_) PyErr_Clear();
  }
  BufferView(const BufferView&) = delete;
  BufferView& operator=(const BufferView&) = delete;
  ~BufferView() {
    if (is_valid_) PyBuffer_Release(&view_);
  }

  explicit operator bool() const { return is_valid_; }
  const Py_buffer* operator->() const { return &view_; }
  /// The items' type, as the `struct` module spells it.
  [[nodiscard]] std::string_view format() const {
    return view_.format != nullptr ? view_.format : "B";
  }

 private:
  Py_buffer view_{};
  bool is_valid_ = false;
};

}  // namespace kvactor::python
