// The base classes of `Buffers` and `PagedLayout`, and the `buffers` argument of a call.

#include "python/native/buffers.hpp"

#include <numeric>
#include <optional>
#include <tuple>
#include <vector>

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/native/base_class.hpp"
#include "python/native/buffer_view.hpp"
#include "python/native/imported.hpp"
#include "python/native/module.hpp"

namespace kvactor::python {
namespace {

constinit Imported buffers_class{"kvactor._buffers", "Buffers"};
constinit Imported python_buffers_of{"kvactor._buffers", "buffers_of"};

PyTypeObject* buffers_base = nullptr;

/// A place is a GPU's index, or -1 for CPU memory, or this.
constexpr std::int16_t skipped_place = -2;

Device device_at(std::int16_t place) {
  return place < 0 ? Device::cpu() : Device::gpu(place);
}

Arrays arrays_of(nb::handle fields) {
  const auto [owner, read_only, overlap, on_gpus] =
      nb::cast<std::tuple<nb::handle, bool, bool, nb::handle>>(fields);
  return {nb::borrow(fields), read_only, overlap, on_gpus.is_none() ? nb::handle() : on_gpus};
}

void list_segments(CallerMemory& self, const nb::tuple& arguments) {
  const auto addresses = integers_of(arguments[0], "addresses");
  const auto sizes = integers_of(arguments[1], "sizes");
  const auto places = integers_of(arguments[2], "places");
  Buffers buffers;
  std::vector<Segment> block;
  std::size_t index = 0;
  for (const std::int64_t end : integers_of(arguments[3], "ends")) {
    for (block.clear(); index < static_cast<std::size_t>(end); ++index) {
      const auto place = static_cast<std::int16_t>(places.at(index));
      block.push_back({reinterpret_cast<void*>(addresses.at(index)),
                       static_cast<std::size_t>(sizes.at(index)), device_at(place),
                       place == skipped_place});
    }
    buffers.add_block(block);
  }
  self = {std::move(buffers), arrays_of(arguments[4])};
}

Py_ssize_t count_blocks(PyObject* self) {
  return static_cast<Py_ssize_t>(inside<CallerMemory>(self).buffers.blocks());
}

/// What a `kvactor.PagedLayout` holds.
struct Pages {
  PagedLayout layout;
  Arrays arrays;

  [[nodiscard]] std::array<PyObject*, 1> references() const { return {arrays.owner.ptr()}; }
};

void lay_out(Pages& self, const nb::tuple& arguments) {
  using Fields = std::tuple<std::uintptr_t, std::size_t, std::size_t, std::int16_t>;
  std::vector<Region> regions;
  for (const auto& [base, stride_bytes, size_bytes, place] :
       nb::cast<std::vector<Fields>>(arguments[0])) {
    regions.push_back({reinterpret_cast<void*>(base), stride_bytes, size_bytes, device_at(place),
                       place == skipped_place});
  }
  self = {{std::move(regions), nb::cast<std::size_t>(arguments[1])}, arrays_of(arguments[2])};
}

nb::object select_pages(const Invocation& call) {
  const Arguments given(call, {.method = "select", .positional = {Parameter::block_ids}});
  const auto ids = integers_of(given[Parameter::block_ids], "block_ids");
  const Pages& pages = inside<Pages>(call.self);
  return make_instance<CallerMemory>(buffers_class.type(),
                                     CallerMemory{pages.layout.select(ids), pages.arrays});
}

/// Gives nothing unless `given` is one contiguous buffer of plain data that the blocks divide.
std::optional<CallerMemory> contiguous_memory(nb::handle given, std::size_t blocks) {
  if (blocks == 0 || PyObject_CheckBuffer(given.ptr()) == 0) return std::nullopt;
  // While a memoryview lives, its object cannot be resized.
  nb::object owner = nb::steal(PyMemoryView_FromObject(given.ptr()));
  if (!owner) {
    PyErr_Clear();
    return std::nullopt;
  }
  const BufferView view(owner, PyBUF_ND | PyBUF_FORMAT);
  if (!view || view.format().find('O') != std::string_view::npos) return std::nullopt;
  const auto size_bytes = static_cast<std::size_t>(view->len);
  if (size_bytes % blocks != 0) return std::nullopt;
  const PagedLayout layout({{view->buf, size_bytes / blocks, size_bytes / blocks}}, blocks);
  std::vector<std::int64_t> ids(blocks);
  std::iota(ids.begin(), ids.end(), 0);
  return CallerMemory{layout.select(ids), {std::move(owner), view->readonly != 0}};
}

/// For a load, `skip` is its mask. Otherwise it is null.
CallerMemory memory_of(nb::handle given, std::size_t blocks, const Mask* skip) {
  if (PyObject_TypeCheck(given.ptr(), buffers_base)) return inside<CallerMemory>(given);
  if (auto memory = contiguous_memory(given, blocks)) return std::move(*memory);
  nb::set filled;
  for (std::size_t block = 0; skip != nullptr && block < blocks; ++block) {
    if (!skip->contains(block)) filled.add(block);
  }
  return inside<CallerMemory>(python_buffers_of(given, blocks, filled));
}

}  // namespace

CallerMemory source_of(nb::handle given, std::size_t blocks) {
  return memory_of(given, blocks, nullptr);
}

CallerMemory destination_of(nb::handle given, std::size_t blocks, const Options& options) {
  CallerMemory memory = memory_of(given, blocks, &options.skip);
  if (memory.arrays.read_only) {
    check({Code::invalid_buffers, "a load cannot write into read-only memory"});
  }
  // With groups, a block fills only some of its memory, so the rest may be shared.
  if (memory.arrays.overlap && options.groups.empty()) {
    check({Code::invalid_buffers,
           "the arrays of a load overlap, so it would overwrite its own bytes"});
  }
  return memory;
}

void bind_buffers(nb::module_& module) {
  buffers_base =
      add_base_class<CallerMemory>(module, "kvactor._native.Segments", {},
                                   {initializer<CallerMemory, list_segments>(),
                                    {Py_sq_length, reinterpret_cast<void*>(count_blocks)}});
  add_base_class<Pages>(
      module, "kvactor._native.Pages",
      {method<select_pages>("select",
                            "select($self, block_ids)\n--\n\n"
                            "The pages with these ids, one for each key. The id of a skipped block "
                            "is ignored.")},
      {initializer<Pages, lay_out>()});
}

}  // namespace kvactor::python
