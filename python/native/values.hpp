#pragma once

// The runtime's values as plain Python ones. The package's Python code gives them their types.

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "kvactor/kvactor.hpp"
#include "python/native/interpreter.hpp"

namespace kvactor::python {

/// Raises the `kvactor.Error` of a status that is not `ok`.
void check(const Status& status);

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
/// `blocks` and `codes`.
nb::tuple to_python(const Report& report);
/// A list with a tuple for each span, and how many were lost.
nb::tuple to_python(const Spans& spans);

template <class Range, class Convert>
nb::list list_of(const Range& range, Convert convert) {
  nb::list list;
  for (const auto& item : range) list.append(convert(item));
  return list;
}

/// Each is 16 bytes, or an integer that fits them.
std::vector<Key> keys_of(const nb::list& keys);
/// The bytes of an `array("q")`.
std::vector<std::int64_t> integers_of(const nb::bytes& packed);

}  // namespace kvactor::python
