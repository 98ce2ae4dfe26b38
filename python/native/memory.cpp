// Where an array's memory is, and the runtime's descriptions of memory.

#include <functional>
#include <tuple>

#include <nanobind/ndarray.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/native/module.hpp"
#include "python/native/values.hpp"

namespace kvactor::python {
namespace {

/// A place is a GPU's index, or -1 for CPU memory, or this.
constexpr std::int16_t skipped_place = -2;

Device device_at(std::int16_t place) {
  return place < 0 ? Device::cpu() : Device::gpu(place);
}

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

Buffers list_segments(const nb::bytes& packed_addresses, const nb::bytes& packed_sizes,
                      const nb::bytes& packed_places, const nb::bytes& packed_ends) {
  const auto addresses = integers_of(packed_addresses);
  const auto sizes = integers_of(packed_sizes);
  const auto places = integers_of(packed_places);
  Buffers buffers;
  std::vector<Segment> block;
  std::size_t index = 0;
  for (const std::int64_t end : integers_of(packed_ends)) {
    for (block.clear(); index < static_cast<std::size_t>(end); ++index) {
      const auto place = static_cast<std::int16_t>(places.at(index));
      block.push_back({reinterpret_cast<void*>(addresses.at(index)),
                       static_cast<std::size_t>(sizes.at(index)), device_at(place),
                       place == skipped_place});
    }
    buffers.add_block(block);
  }
  return buffers;
}

using RegionFields = std::tuple<std::uintptr_t, std::size_t, std::size_t, std::int16_t>;

PagedLayout lay_out(const std::vector<RegionFields>& fields, std::size_t page_count) {
  std::vector<Region> regions;
  regions.reserve(fields.size());
  for (const auto& [base, stride_bytes, size_bytes, place] : fields) {
    regions.push_back({reinterpret_cast<void*>(base), stride_bytes, size_bytes, device_at(place),
                       place == skipped_place});
  }
  return {std::move(regions), page_count};
}

}  // namespace

void bind_memory(nb::module_& module) {
  nb::class_<Buffers>(module, "Buffers").def("blocks", &Buffers::blocks);
  nb::class_<PagedLayout>(module, "Layout")
      .def("select", [](const PagedLayout& self, const nb::bytes& ids) {
        return self.select(integers_of(ids));
      });
  module.def("read_capsule", read_capsule, nb::arg().none());
  module.def("address_of", address_of);
  module.def("list_segments", list_segments);
  module.def("lay_out", lay_out);
}

}  // namespace kvactor::python
