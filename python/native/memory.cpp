// Where an array's memory is.

#include <functional>

#include <nanobind/ndarray.h>

#include "python/native/module.hpp"
#include "python/native/values.hpp"

namespace kvactor::python {
namespace {

/// DLPack's `DLManagedTensorVersioned`.
struct VersionedTensor {
  std::uint32_t major;
  std::uint32_t minor;
  void* manager;
  void (*deleter)(VersionedTensor*);
  std::uint64_t flags;
  nb::dlpack::dltensor tensor;
};

/// Leaves the capsule unconsumed, so the memory lives as long as the capsule does.
nb::tuple read_capsule(nb::handle capsule) {
  const nb::dlpack::dltensor* tensor = nullptr;
  std::uint64_t flags = 0;
  const auto named = [&](const char* name) {
    const bool is_valid = PyCapsule_IsValid(capsule.ptr(), name) != 0;
    return is_valid ? PyCapsule_GetPointer(capsule.ptr(), name) : nullptr;
  };
  if (const void* legacy = named("dltensor")) {
    tensor = static_cast<const nb::dlpack::dltensor*>(legacy);
  } else if (const auto* versioned = static_cast<VersionedTensor*>(named("dltensor_versioned"))) {
    if (versioned->major == 1) tensor = &versioned->tensor;
    flags = tensor != nullptr ? versioned->flags : 0;
  }
  if (tensor == nullptr)
    check({Code::invalid_buffers, "__dlpack__ gave no DLPack 0.x or 1.x tensor"});

  const auto numbers = [&](const std::int64_t* first) {
    return list_of(std::span(first, first != nullptr ? tensor->ndim : 0), std::identity());
  };
  return nb::make_tuple(reinterpret_cast<std::uintptr_t>(tensor->data) + tensor->byte_offset,
                        numbers(tensor->shape), numbers(tensor->strides),
                        tensor->dtype.bits * tensor->dtype.lanes, tensor->device.device_type,
                        tensor->device.device_id, flags);
}

std::uintptr_t address_of(nb::handle memoryview) {
  Py_buffer view{};
  if (PyObject_GetBuffer(memoryview.ptr(), &view, PyBUF_STRIDES) != 0) throw nb::python_error();
  const auto address = reinterpret_cast<std::uintptr_t>(view.buf);
  PyBuffer_Release(&view);
  return address;
}

}  // namespace

void bind_memory(nb::module_& module) {
  module.def("read_capsule", read_capsule, nb::arg().none());
  module.def("address_of", address_of);
}

}  // namespace kvactor::python
