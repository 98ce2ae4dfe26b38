#include "runtime/api/gpu_checks.hpp"

#include <vector>

#include "backends/memory/readable.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::detail {
namespace {

using Coverage = core::BufferMap::Coverage;

/// Without starting CUDA, catches GPU memory whose segments were left at the default device.
Status check_readable(const core::BufferMap& buffers, const core::Selection& selection) {
  std::vector<const void*> addresses;
  (void)buffers.check_segments(selection, Coverage::first_block, [&](const Segment& segment) {
    addresses.push_back(segment.data);
    return Status();
  });
  const void* unreadable = backends::first_unreadable(addresses);
  if (unreadable == nullptr) return {};
  return core::refuse(Code::invalid_address,
                      "{} is said to be on the CPU, which cannot read it. Is it on a GPU?",
                      unreadable);
}

/// Requires that the GPUs of the buffers are in use.
Status check_addresses(core::Gpus* gpus, const core::BufferMap& buffers,
                       const core::Selection& selection) {
  const auto addresses = gpus == nullptr ? nullptr : gpus->address_check();
  if (!addresses) return buffers.is_cpu_only() ? check_readable(buffers, selection) : Status();
  return buffers.check_segments(
      selection, Coverage::every_block, [&](const Segment& segment) -> Status {
        const auto* first = static_cast<const std::byte*>(segment.data);
        for (const std::byte* byte : {first, first + segment.size_bytes - 1}) {
          const Status status = addresses->check(byte, segment.device);
          if (status) continue;
          const bool on_cpu = segment.device.kind == Device::Kind::cpu;
          return core::refuse(status.code(), "{} is said to be on {}, but {}", fmt::ptr(byte),
                              on_cpu ? "the CPU" : fmt::format("GPU {}", segment.device.index),
                              status.message());
        }
        return {};
      });
}

}  // namespace

Result<Fence> check_and_mark(core::Gpus* gpus, const core::BufferMap& buffers,
                             const core::Selection& selection, After after) {
  std::vector<std::int16_t> named;
  for (const Device device : buffers.devices()) {
    if (device.kind == Device::Kind::gpu) named.push_back(device.index);
  }
  // A kernel can write host memory too, so a stream that is given is waited for in any case.
  const bool has_own_work =
      after.kind() == After::Kind::event || after.kind() == After::Kind::stream;
  if (gpus == nullptr && (!named.empty() || has_own_work)) {
    return Status(Code::unsupported_memory_type,
                  "the call names a GPU or a stream, and this build has no CUDA support");
  }
  if (named.empty() && has_own_work) {
    const Result<std::int16_t> current = gpus->current();
    if (!current) return current.status();
    named.push_back(*current);
  }

  for (const std::int16_t gpu : named) {
    if (Status status = gpus->use(gpu); !status) return status;
  }
  if (Status status = check_addresses(gpus, buffers, selection); !status) return status;
  if (named.empty()) return Fence();
  Result<core::GpuEvents> events = gpus->mark(after, named);
  if (!events) return events.status();
  return Fence{std::move(*events), named.front(), gpus->numa_node(named.front())};
}

}  // namespace kvactor::detail
