#include "tair/client/storage.hpp"

#include "core/model/refusal.hpp"
#include "core/model/tally.hpp"
#include "runtime/config/text.hpp"

namespace kvactor::tair {
namespace {

/// An iov names no GPU, so the driver is asked: once for each block.
Result<Device> gpu_of(const void* address, core::Gpus* gpus) {
  if (gpus == nullptr) {
    return Status(Code::unsupported_memory_type,
                  "an iov's type is GPU, which is the default, and this build has no CUDA support");
  }
  const Result<std::int16_t> gpu = gpus->owner_of(address);
  return {gpu.status(), Device::gpu(*gpu)};
}

Result<Buffers> buffers_of(std::span<const BlockIo> ios, std::uint64_t block_bytes,
                           core::Gpus* gpus) {
  Buffers buffers;
  std::vector<Segment> segments;
  for (const BlockIo& io : ios) {
    segments.clear();
    std::uint64_t left_bytes = block_bytes;
    std::optional<Device> gpu;
    for (const kv_cache_manager::Iov& iov : io.buffer->iovs) {
      left_bytes -= iov.size;
      if (!is_copied(iov)) {
        segments.push_back(Segment::skip(iov.size));
        continue;
      }
      const bool is_on_cpu = iov.type == kv_cache_manager::MemoryType::CPU;
      if (!is_on_cpu && !gpu) {
        const Result<Device> owner = gpu_of(iov.base, gpus);
        if (!owner) return owner.status();
        gpu = *owner;
      }
      segments.push_back({iov.base, iov.size, is_on_cpu ? Device::cpu() : *gpu});
    }
    if (left_bytes != 0) segments.push_back(Segment::skip(left_bytes));
    buffers.add_block(segments);
  }
  return buffers;
}

}  // namespace

void FirstFailure::record(const BlockIo& io, const Status& status) {
  if (status || status_.code() == Code::buffers_not_released) return;
  // `buffers_not_released` overrides any other failure, since the caller must not reuse its
  // buffers.
  if (io.index >= index_ && status.code() != Code::buffers_not_released) return;
  index_ = io.index;
  status_ = core::refuse(status.code(), "block {}, {}: {}", io.index, config::excerpt(io.text),
                         status.message());
}

void FirstFailure::record(std::span<const BlockIo> ios, const Result<Report>& report) {
  if (report) return;
  const auto failed = std::ranges::find_if(report->codes, is_failure);
  if (failed == report->codes.end()) return record(ios.front(), report);
  const bool is_explained = *failed == report.code() || report.code() == Code::buffers_not_released;
  record(ios[static_cast<std::size_t>(failed - report->codes.begin())],
         is_explained ? report.status() : core::explained(*failed));
}

Result<Report> copy_blocks(detail::CacheState cache, std::span<const Key> keys,
                           std::span<const BlockIo> ios, const TransferCall& transfer,
                           const Options& options) {
  Result<Buffers> buffers = buffers_of(ios, transfer.block_bytes, cache.gpus.lock().get());
  if (!buffers) return buffers.status();
  cache.max_lanes = transfer.lanes;
  const Cache handle(std::make_shared<detail::CacheState>(std::move(cache)));
  return transfer.direction == core::Direction::load
             ? handle.load(keys, std::move(*buffers), options).wait()
             : handle.save(keys, std::move(*buffers), options).wait();
}

}  // namespace kvactor::tair
