#pragma once

// Matches the arguments of a method's call to its parameters.

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "python/native/interpreter.hpp"

namespace kvactor::python {

/// A call of a method, as the interpreter passes it.
struct Invocation {
  nb::handle self;
  /// The positional arguments, and then one for each keyword.
  PyObject* const* values;
  std::size_t positional;
  /// A tuple of the keywords, or null.
  PyObject* keywords;
};

/// The parameters of all methods. The options of a cache's calls come first.
enum class Parameter : std::uint8_t {
  timeout,
  when_full,
  skip,
  parts,
  groups,
  after,
  trace_id,
  external_id,
  reuse,
  more_follows,
  hit_blocks,
  retainer,
  keys,
  buffers,
  query,
  window,
  expiry,
  seconds,
  token,
  session,
  convert,
  block_ids,
  check,
  limit,
  layer,
  stream,
  callback,
};

inline constexpr std::size_t parameter_count = static_cast<std::size_t>(Parameter::callback) + 1;

struct Signature {
  const char* method;
  /// These may be given by position or by keyword.
  std::initializer_list<Parameter> positional{};
  /// How many of the last positional parameters may be left out.
  std::size_t optional = 0;
  std::initializer_list<Parameter> keyword_only{};
  bool takes_options = false;
};

class Arguments {
 public:
  /// Throws Python's `TypeError` if the call does not fit the signature.
  Arguments(const Invocation& call, const Signature& signature);

  /// Null if the argument was left out.
  nb::handle operator[](Parameter parameter) const {
    return values_[static_cast<std::size_t>(parameter)];
  }
  /// Null if the argument was left out or is None.
  [[nodiscard]] nb::handle unless_none(Parameter parameter) const {
    return (*this)[parameter].is_none() ? nb::handle() : (*this)[parameter];
  }

 private:
  std::array<PyObject*, parameter_count> values_{};
};

/// Call it once, on import.
void intern_parameters();

}  // namespace kvactor::python
