#include "runtime/gpu_checks.hpp"

#include <vector>

#include "core/refusal.hpp"

namespace kvactor::detail {
namespace {

Status check_addresses(core::Gpus& gpus, const core::BufferMap& buffers,
                       const core::Selection& selection) {
  const std::unique_ptr<core::AddressCheck> addresses = gpus.address_check();
  if (!addresses) return {};
  return buffers.check_outline(selection, [&](const Segment& segment) -> Status {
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
  const bool has_own_work = after.kind() == After::Kind::event || after.stream() != nullptr;
  if (gpus == nullptr) {
    if (named.empty() && !has_own_work) return Fence();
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
  if (Status status = check_addresses(*gpus, buffers, selection); !status) return status;
  if (named.empty()) return Fence();
  Result<core::GpuEvents> events = gpus->mark(after, named);
  if (!events) return events.status();
  return Fence{std::move(*events), named.front()};
}

}  // namespace kvactor::detail
