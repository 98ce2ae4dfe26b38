#include "python/native/options.hpp"

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "python/native/imported.hpp"
#include "python/native/values.hpp"

namespace kvactor::python {
namespace {

constinit Imported python_handles_of{"kvactor._options", "handles_of"};
constinit Imported python_mask_of{"kvactor._options", "mask_of"};
constinit Imported python_scoped_ids{"kvactor._correlation", "scoped_ids"};

WhenFull when_full_of(nb::handle word) {
  if (is_word(word, "refuse")) return WhenFull::refuse;
  if (!is_word(word, "wait")) {
    check({Code::invalid_argument,
           std::string("when_full is 'wait' or 'refuse', not ") + nb::repr(word).c_str()});
  }
  return WhenFull::wait;
}

bool flag_of(nb::handle hint, const char* name) {
  if (!PyBool_Check(hint.ptr())) {
    check({Code::invalid_argument,
           std::string(name) + " is True, False or None, not " + nb::repr(hint).c_str()});
  }
  return hint.ptr() == Py_True;
}

Mask mask_of(nb::handle skip) {
  const nb::object plain = PyLong_CheckExact(skip.ptr()) ? nb::borrow(skip) : python_mask_of(skip);
  if (PyLong_CheckExact(plain.ptr())) return Mask::first(unsigned_of(plain, "skip"));
  return nb::cast<std::vector<bool>>(plain);
}

After after_of(nb::handle after) {
  using Raw = std::optional<std::uintptr_t>;
  const auto [stream, event] = nb::cast<std::pair<Raw, Raw>>(python_handles_of(after));
  if (stream) return reinterpret_cast<Stream>(*stream);
  if (event) return reinterpret_cast<Event>(*event);
  return After::nothing();
}

std::optional<std::uint64_t> scoped_id(nb::handle correlation) {
  const nb::object ids = checked(PyObject_CallNoArgs(python_scoped_ids.get().ptr()));
  if (ids.is_none() || !correlation) return std::nullopt;
  const nb::handle id = PyDict_GetItem(ids.ptr(), correlation.ptr());
  return id ? std::optional(unsigned_of(id, "external_id")) : std::nullopt;
}

}  // namespace

Options options_of(const Arguments& given, nb::handle correlation) {
  Options options;
  if (const auto timeout = given.unless_none(Parameter::timeout)) {
    options.timeout = duration_of(timeout, "timeout");
  }
  if (const auto word = given.unless_none(Parameter::when_full)) {
    options.when_full = when_full_of(word);
  }
  if (const auto skip = given.unless_none(Parameter::skip)) options.skip = mask_of(skip);
  if (const auto parts = given.unless_none(Parameter::parts)) {
    options.parts = texts_of(parts, "parts", "a part");
  }
  if (const auto groups = given.unless_none(Parameter::groups)) {
    options.groups = texts_of(groups, "groups", "a group");
  }
  if (const auto after = given.unless_none(Parameter::after)) options.after = after_of(after);
  if (const auto id = given.unless_none(Parameter::trace_id)) {
    options.trace_id = text_of(id, "trace_id");
  }
  if (const auto hint = given.unless_none(Parameter::reuse)) options.reuse = flag_of(hint, "reuse");
  if (const auto flag = given.unless_none(Parameter::more_follows)) {
    options.more_follows = flag_of(flag, "more_follows");
  }
  if (const auto blocks = given.unless_none(Parameter::hit_blocks)) {
    options.hit_blocks = unsigned_of(blocks, "hit_blocks");
  }
  if (const auto name = given.unless_none(Parameter::retainer)) {
    options.retainer = text_of(name, "retainer");
  }
  const auto id = given.unless_none(Parameter::external_id);
  options.external_id = id ? unsigned_of(id, "external_id") : scoped_id(correlation);
  return options;
}

Query query_of(const Arguments& given) {
  const nb::handle query = given[Parameter::query];
  const nb::handle window = given.unless_none(Parameter::window);
  if (!query || is_word(query, "prefix")) {
    return window ? Query::sliding_window(unsigned_of(window, "window")) : Query::prefix();
  }
  if (window || !is_word(query, "batch")) {
    check({Code::invalid_argument, "a match is for a 'prefix', a 'batch' or a window"});
  }
  return Query::batch();
}

}  // namespace kvactor::python
