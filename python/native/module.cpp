#include "python/native/module.hpp"

#include "python/native/arguments.hpp"
#include "python/native/values.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): Python gives the entry point its name
NB_MODULE(_native, module) {
  using namespace kvactor;
  using namespace kvactor::python;

  attach_to_interpreter();
  // What an operation still needs when the interpreter exits is leaked on purpose.
  nb::set_leak_warnings(false);

  module.def("version", [] { return text(version()); });
  module.def("code_name", [](int code) { return text(to_string(static_cast<Code>(code))); });
  module.def("detach", detach_from_interpreter);
  intern_parameters();
  bind_memory(module);
  bind_buffers(module);
  bind_operations(module);
  bind_cache(module);
  bind_runtime(module);
  bind_observation(module);
}
