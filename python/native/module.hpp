#pragma once

// The parts of `kvactor._native`, which only the package uses. `_native.pyi` has its signatures.

#include "python/native/interpreter.hpp"

namespace kvactor::python {

void bind_memory(nb::module_& module);
void bind_buffers(nb::module_& module);
void bind_operations(nb::module_& module);
void bind_cache(nb::module_& module);
void bind_runtime(nb::module_& module);
void bind_observation(nb::module_& module);

}  // namespace kvactor::python
