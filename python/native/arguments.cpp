#include "python/native/arguments.hpp"

#include <algorithm>
#include <string>

namespace kvactor::python {
namespace {

constexpr std::array<const char*, parameter_count> parameter_names{
    "timeout",     "when_full", "skip",         "parts",      "groups",   "after",   "trace_id",
    "external_id", "reuse",     "more_follows", "hit_blocks", "retainer", "keys",    "buffers",
    "query",       "window",    "expiry",       "seconds",    "token",    "session", "convert",
    "block_ids",   "check",     "limit",        "layer",      "stream",   "callback"};
constexpr std::size_t option_count = static_cast<std::size_t>(Parameter::retainer) + 1;

std::array<PyObject*, parameter_count> interned_names{};

/// Returns `parameter_count` if no parameter has that name.
std::size_t index_of(PyObject* keyword) {
  // Python interns the keywords in source code, but not those of a dict that a program has built.
  auto found = std::ranges::find(interned_names, keyword);
  if (found == interned_names.end()) {
    found = std::ranges::find_if(
        interned_names, [&](PyObject* name) { return PyUnicode_Compare(name, keyword) == 0; });
  }
  return static_cast<std::size_t>(found - interned_names.begin());
}

bool accepts(const Signature& signature, std::size_t index) {
  if (index < option_count) return signature.takes_options;
  const auto is_it = [index](Parameter each) { return static_cast<std::size_t>(each) == index; };
  return std::ranges::any_of(signature.positional, is_it) ||
         std::ranges::any_of(signature.keyword_only, is_it);
}

template <class... Values>
[[noreturn, gnu::cold]] void throw_type_error(const char* format, Values... values) {
  PyErr_Format(PyExc_TypeError, format, values...);
  throw nb::python_error();
}

[[noreturn, gnu::cold]] void refuse_keyword(const Signature& signature, PyObject* keyword) {
  if (!signature.takes_options) {
    throw_type_error("%s() got an unexpected keyword argument %R", signature.method, keyword);
  }
  std::string options = parameter_names[0];
  for (std::size_t index = 1; index < option_count; ++index) {
    options.append(", ").append(parameter_names[index]);
  }
  throw_type_error("unexpected keyword argument %R; the options are %s", keyword, options.c_str());
}

}  // namespace

Arguments::Arguments(const Invocation& call, const Signature& signature) {
  const std::size_t most = signature.positional.size();
  if (call.positional > most) {
    throw_type_error("%s() takes at most %zu positional arguments, but %zu were given",
                     signature.method, most, call.positional);
  }
  const auto index_at = [&](std::size_t position) {
    return static_cast<std::size_t>(signature.positional.begin()[position]);
  };
  PyObject* const* value = call.values;
  for (std::size_t position = 0; position < call.positional; ++position) {
    values_[index_at(position)] = *value++;
  }
  const Py_ssize_t keywords = call.keywords != nullptr ? NB_TUPLE_GET_SIZE(call.keywords) : 0;
  for (Py_ssize_t number = 0; number < keywords; ++number) {
    PyObject* const keyword = NB_TUPLE_GET_ITEM(call.keywords, number);
    const std::size_t index = index_of(keyword);
    if (!accepts(signature, index)) refuse_keyword(signature, keyword);
    if (std::exchange(values_[index], *value++) != nullptr) {
      throw_type_error("%s() got multiple values for argument %R", signature.method, keyword);
    }
  }
  for (std::size_t position = call.positional; position + signature.optional < most; ++position) {
    if (values_[index_at(position)] == nullptr) {
      throw_type_error("%s() is missing its argument '%s'", signature.method,
                       parameter_names[index_at(position)]);
    }
  }
}

void intern_parameters() {
  std::ranges::transform(parameter_names, interned_names.begin(), [](const char* name) {
    return checked(PyUnicode_InternFromString(name)).release().ptr();
  });
}

}  // namespace kvactor::python
