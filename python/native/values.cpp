#include "python/native/values.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <optional>
#include <string>

#include <endian.h>
#include <nanobind/stl/string.h>

#include "python/native/buffer_view.hpp"
#include "python/native/imported.hpp"

namespace kvactor::python {
namespace {

using Halves = std::array<std::uint64_t, 2>;

constinit Imported python_as_list{"kvactor._values", "as_list"};
constinit Imported python_nanoseconds{"kvactor._values", "nanoseconds"};
constinit Imported python_packed{"kvactor._values", "packed"};
constinit Imported python_text{"kvactor._values", "text"};
constinit Imported python_unsigned{"kvactor._values", "unsigned"};
constinit Imported python_raise_for{"kvactor._errors", "raise_for"};
constinit Imported report_class{"kvactor._reports", "Report"};

nb::list as_list(nb::handle values, const char* name) {
  if (PyList_CheckExact(values.ptr())) return nb::borrow<nb::list>(values);
  if (PyTuple_CheckExact(values.ptr()) || Py_IS_TYPE(values.ptr(), &PyRange_Type)) {
    return nb::list(values);
  }
  return nb::borrow<nb::list>(python_as_list(values, name));
}

/// Requires that `bytes` is a bytes object.
std::optional<Key> key_of_bytes(PyObject* bytes) {
  if (Py_SIZE(bytes) != sizeof(Halves)) return std::nullopt;
#ifdef Py_LIMITED_API
  const char* const data = PyBytes_AsString(bytes);
#else
  const char* const data = PyBytes_AS_STRING(bytes);
#endif
  Halves halves{};
  std::memcpy(halves.data(), data, sizeof halves);
  return Key{be64toh(halves[0]), be64toh(halves[1])};
}

std::optional<Key> key_of(nb::handle key) {
  if (PyBytes_Check(key.ptr())) return key_of_bytes(key.ptr());
  if (std::uint64_t low = 0; PyLong_CheckExact(key.ptr()) && nb::try_cast(key, low)) {
    return Key{0, low};
  }
  if (PyBool_Check(key.ptr())) return std::nullopt;
  PyObject* index = nullptr;
  without_unwinding([&] { index = PyNumber_Index(key.ptr()); });
  if (index == nullptr) {
    if (PyErr_ExceptionMatches(PyExc_TypeError) == 0) throw nb::python_error();
    PyErr_Clear();
    return std::nullopt;
  }
  const nb::object number = nb::steal(index);
  std::uint64_t high = 0;
  if (!nb::try_cast(number >> nb::int_(64), high)) return std::nullopt;
  return Key{high, PyLong_AsUnsignedLongLongMask(number.ptr())};
}

template <class Integer>
std::vector<std::int64_t> widened(const void* data, std::size_t size_bytes) {
  std::vector<std::int64_t> integers(size_bytes / sizeof(Integer));
  for (std::size_t index = 0; index < integers.size(); ++index) {
    Integer integer = 0;
    std::memcpy(&integer, static_cast<const char*>(data) + index * sizeof integer, sizeof integer);
    integers[index] = integer;
  }
  return integers;
}

/// Gives nothing unless `values` is a flat and contiguous array of signed 32-bit or 64-bit items.
std::optional<std::vector<std::int64_t>> integers_of_array(nb::handle values) {
  const BufferView view(values, PyBUF_ND | PyBUF_FORMAT);
  if (!view || view->ndim != 1) return std::nullopt;
  const std::string_view format = view.format();
  const auto size_bytes = static_cast<std::size_t>(view->len);
  if (format != "l" && format != "q" && format != "i") return std::nullopt;
  return view->itemsize == sizeof(std::int64_t) ? widened<std::int64_t>(view->buf, size_bytes)
                                                : widened<std::int32_t>(view->buf, size_bytes);
}

/// Gives nothing unless each item of `list` is an int that fits.
std::optional<std::vector<std::int64_t>> integers_of_list(const nb::list& list) {
  std::vector<std::int64_t> integers(list.size());
  for (std::size_t index = 0; index < integers.size(); ++index) {
    PyObject* const item = NB_LIST_GET_ITEM(list.ptr(), static_cast<Py_ssize_t>(index));
    if (!PyLong_CheckExact(item)) return std::nullopt;
    int overflow = 0;
    integers[index] = PyLong_AsLongLongAndOverflow(item, &overflow);
    if (overflow != 0) return std::nullopt;
  }
  return integers;
}

}  // namespace

void check(const Status& status, nb::handle report) {
  if (!status.ok()) python_raise_for(to_python(status), report);
}

nb::str text(std::string_view bytes) {
  PyObject* const decoded =
      PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "backslashreplace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

nb::tuple to_python(const Status& status) {
  const Labels& labels = status.labels();
  return nb::make_tuple(static_cast<int>(status.code()), text(status.message()),
                        labels.operation_id, labels.external_id, text(labels.trace_id));
}

nb::bytes to_python(const Key& key) {
  const Halves halves{htobe64(key.high), htobe64(key.low)};
  return nb::bytes(halves.data(), sizeof halves);
}

nb::object to_python(const Report& report) {
  static PyObject* const blocks_name = PyUnicode_InternFromString("blocks");
  static PyObject* const codes_name = PyUnicode_InternFromString("_codes");
  const nb::object codes = checked(PyBytes_FromStringAndSize(nullptr, std::ssize(report.codes)));
  std::ranges::transform(report.codes, PyBytes_AsString(codes.ptr()),
                         [](Code code) { return static_cast<char>(code); });
  // This does the work of `Report.__init__`, whose frame would cost more than all of it.
  PyTypeObject* const type = report_class.type();
  const auto create = reinterpret_cast<newfunc>(PyType_GetSlot(type, Py_tp_new));
  const nb::tuple none;
  nb::object made = checked(without_unwinding([&] { return create(type, none.ptr(), nullptr); }));
  nb::setattr(made, blocks_name, checked(PyLong_FromSize_t(report.blocks)));
  nb::setattr(made, codes_name, codes);
  return made;
}

nb::tuple to_python(const Spans& spans) {
  const auto fields = [](const Span& span) {
    return nb::make_tuple(
        static_cast<int>(span.stage), text(span.name), text(span.actor), span.labels.operation_id,
        span.labels.external_id, text(span.labels.trace_id), span.node,
        span.start.time_since_epoch().count(), span.duration.count(), static_cast<int>(span.code));
  };
  return nb::make_tuple(list_of(spans.spans, fields), spans.lost);
}

std::uint64_t unsigned_of(nb::handle number, const char* name) {
  if (std::uint64_t value = 0; PyLong_CheckExact(number.ptr()) && nb::try_cast(number, value)) {
    return value;
  }
  return nb::cast<std::uint64_t>(python_unsigned(number, name));
}

Duration duration_of(nb::handle seconds, const char* name) {
  double count = -1;
  if (PyFloat_CheckExact(seconds.ptr())) {
    count = PyFloat_AsDouble(seconds.ptr());
  } else if (int overflow = 0; PyLong_CheckExact(seconds.ptr())) {
    count = static_cast<double>(PyLong_AsLongLongAndOverflow(seconds.ptr(), &overflow));
  }
  const double nanoseconds = count * 1e9;
  if (nanoseconds >= static_cast<double>(forever.count())) return forever;
  if (nanoseconds >= 0) return Duration(static_cast<std::int64_t>(std::ceil(nanoseconds)));
  return Duration(nb::cast<std::int64_t>(python_nanoseconds(seconds, name)));
}

std::string text_of(nb::handle value, const char* name) {
  if (std::string bytes; nb::try_cast(value, bytes)) return bytes;
  return nb::cast<std::string>(python_text(value, name));
}

std::vector<std::string> texts_of(nb::handle values, const char* name, const char* item_name) {
  const nb::list list = as_list(values, name);
  std::vector<std::string> texts;
  while (texts.size() < list.size()) {
    const nb::object item = list[texts.size()];
    texts.push_back(text_of(item, item_name));
  }
  return texts;
}

std::vector<std::int64_t> integers_of(nb::handle values, const char* name) {
  if (auto integers = integers_of_array(values)) return std::move(*integers);
  const nb::list list = as_list(values, name);
  if (auto integers = integers_of_list(list)) return std::move(*integers);
  const auto packed = nb::borrow<nb::bytes>(python_packed(list, name));
  return widened<std::int64_t>(packed.data(), packed.size());
}

std::vector<Key> keys_of(nb::handle keys) {
  const nb::list list = as_list(keys, "keys");
  std::vector<Key> converted;
  converted.reserve(list.size());
  // The keys' objects are seldom in the CPU's caches, and each may straddle two lines.
  constexpr std::size_t ahead = 16;
  // By position, since a key's `__index__` may change the list.
  for (std::size_t index = 0; index < list.size(); ++index) {
    PyObject* const item = NB_LIST_GET_ITEM(list.ptr(), static_cast<Py_ssize_t>(index));
    if (index + ahead < list.size()) {
      PyObject* const soon = NB_LIST_GET_ITEM(list.ptr(), static_cast<Py_ssize_t>(index + ahead));
      __builtin_prefetch(soon);
      __builtin_prefetch(reinterpret_cast<const char*>(soon) + sizeof(PyVarObject) +
                         sizeof(Halves));
    }
    const std::optional<Key> key =
        PyBytes_CheckExact(item) ? key_of_bytes(item) : key_of(nb::borrow(item));
    if (!key) {
      check({Code::invalid_argument, "key " + std::to_string(index) +
                                         " is neither 16 bytes nor an int from 0 to 2**128 - 1"});
    }
    converted.push_back(*key);
  }
  return converted;
}

bool is_word(nb::handle value, const char* word) {
  return PyUnicode_Check(value.ptr()) && PyUnicode_CompareWithASCIIString(value.ptr(), word) == 0;
}

}  // namespace kvactor::python
