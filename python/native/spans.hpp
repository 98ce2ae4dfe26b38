#pragma once

#include "python/native/values.hpp"

namespace kvactor::python {

/// A list with a tuple for each span, and how many were lost.
nb::tuple to_python(const Spans& spans);

}  // namespace kvactor::python
