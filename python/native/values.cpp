#include "python/native/values.hpp"

#include <array>
#include <cstring>
#include <optional>
#include <string>

#include <endian.h>

namespace kvactor::python {
namespace {

using Halves = std::array<std::uint64_t, 2>;

std::optional<Key> key_of(nb::handle key) {
  if (nb::isinstance<nb::bytes>(key)) {
    const auto bytes = nb::borrow<nb::bytes>(key);
    if (bytes.size() != sizeof(Halves)) return std::nullopt;
    Halves halves{};
    std::memcpy(halves.data(), bytes.data(), sizeof halves);
    return Key{be64toh(halves[0]), be64toh(halves[1])};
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

}  // namespace

void check(const Status& status) {
  if (status.ok()) return;
  const nb::tuple fields = to_python(status);
  without_unwinding([&] {
    if (PyObject* const errors = PyImport_ImportModule("kvactor._errors")) {
      Py_DecRef(PyObject_CallMethod(errors, "raise_for", "(O)", fields.ptr()));
      Py_DecRef(errors);
    }
  });
  throw nb::python_error();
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

nb::tuple to_python(const Report& report) {
  return nb::make_tuple(report.blocks,
                        list_of(report.codes, [](Code code) { return static_cast<int>(code); }));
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

std::vector<Key> keys_of(const nb::list& keys) {
  std::vector<Key> converted;
  converted.reserve(keys.size());
  // By position, since a key's `__index__` may change the list.
  while (converted.size() < keys.size()) {
    const nb::object item = keys[converted.size()];
    const std::optional<Key> key = key_of(item);
    if (!key) {
      check({Code::invalid_argument, "key " + std::to_string(converted.size()) +
                                         " is neither 16 bytes nor an int from 0 to 2**128 - 1"});
    }
    converted.push_back(*key);
  }
  return converted;
}

std::vector<std::int64_t> integers_of(const nb::bytes& packed) {
  std::vector<std::int64_t> integers(packed.size() / sizeof(std::int64_t));
  if (!integers.empty()) std::memcpy(integers.data(), packed.data(), packed.size());
  return integers;
}

}  // namespace kvactor::python
