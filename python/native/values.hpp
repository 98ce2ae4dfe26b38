#pragma once

// The runtime's values as Python's, and back. The usual types of an argument are converted here.
// Any other goes to `kvactor._values`, which converts it or raises the error that names it.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kvactor/kvactor.hpp"
#include "python/native/interpreter.hpp"

namespace kvactor::python {

/// Raises the `kvactor.Error` of a status that is not `ok`, which `report` then belongs to.
void check(const Status& status, nb::handle report = Py_None);

template <class T>
T value_of(Result<T> result) {
  check(result);
  return std::move(*result);
}

/// Bytes that are not UTF-8 become `\xNN`.
nb::str text(std::string_view bytes);

/// The code, the message and the three labels.
nb::tuple to_python(const Status& status);
/// 16 bytes, the most significant first.
nb::bytes to_python(const Key& key);
/// A `kvactor.Report`.
nb::object to_python(const Report& report);
/// A list with a tuple for each span, and how many were lost.
nb::tuple to_python(const Spans& spans);

template <class Range, class Convert>
nb::list list_of(const Range& range, Convert convert) {
  nb::list list;
  for (const auto& item : range) list.append(convert(item));
  return list;
}

// In these, `name` is what an error calls the argument.

std::uint64_t unsigned_of(nb::handle number, const char* name);
/// Takes seconds or a `timedelta`.
Duration duration_of(nb::handle seconds, const char* name);
std::string text_of(nb::handle value, const char* name);
/// `item_name` is what an error calls one of the texts.
std::vector<std::string> texts_of(nb::handle values, const char* name, const char* item_name);
std::vector<std::int64_t> integers_of(nb::handle values, const char* name);
/// Each is 16 bytes, or an integer that fits them.
std::vector<Key> keys_of(nb::handle keys);

/// Whether `value` is a str that equals `word`.
[[nodiscard]] bool is_word(nb::handle value, const char* word);

}  // namespace kvactor::python
