#include "tair/client/transfers.hpp"

#include <absl/cleanup/cleanup.h>

#include "core/model/refusal.hpp"
#include "tair/errors/codes.hpp"

namespace kvactor::tair {
namespace {

using core::Direction;

Status check_sizes(const BlockIo& io, std::uint64_t block_bytes) {
  if (io.uri.number("size", 0) != block_bytes) {
    return core::refuse(Code::invalid_buffers, "its size is not the {} bytes of this worker's spec",
                        block_bytes);
  }
  std::uint64_t left_bytes = block_bytes;
  for (const kv_cache_manager::Iov& iov : io.buffer->iovs) {
    if (iov.size > left_bytes) {
      return core::refuse(Code::invalid_buffers, "its iovs are longer than its {} bytes",
                          block_bytes);
    }
    left_bytes -= iov.size;
  }
  return {};
}

}  // namespace

Status Transfers::run(Direction direction, const kv_cache_manager::UriStrVec& uris,
                      const kv_cache_manager::BlockBuffers& buffers) {
  if (uris.empty() || uris.size() != buffers.size()) {
    return core::refuse(Code::invalid_argument, "there are {} URIs and {} buffers", uris.size(),
                        buffers.size());
  }
  const ManagerLink& link = storages_.begin()->second->link();
  if (Status status = link.check_process(); !status) return status;
  const TransferCall transfer{
      direction, block_bytes_, config_.lanes,
      link.make_context(
          {}, direction == Direction::load ? config_.load_timeout : config_.save_timeout)};

  FirstFailure failure;
  std::map<Storage*, std::vector<BlockIo>> routed;
  for (std::size_t index = 0; index < uris.size(); ++index) {
    BlockIo io{index, uris[index], {}, &buffers[index]};
    const Result<Storage*> storage = route(io, transfer);
    failure.record(io, storage);
    if (!storage) return failure.status();
    routed[*storage].push_back(io);
  }

  const absl::Cleanup leave = [this] { --running_; };
  if (++running_ > config_.queue_size) {
    return core::refuse(Code::overloaded, "{} calls are under way (sdk_config.queue_size)",
                        config_.queue_size);
  }
  for (const auto& [storage, ios] : routed) storage->run(ios, transfer, failure);
  return failure.status();
}

Result<Storage*> Transfers::route(BlockIo& io, const TransferCall& transfer) const {
  const std::optional<Uri> uri = Uri::parse(io.text);
  if (!uri) return Status(Code::invalid_argument, "it is no URI");
  io.uri = *uri;
  const auto storage = storages_.find(uri->host);
  if (storage == storages_.end()) {
    return Status(codes::no_storage, "its host is none of the storages in storage_configs");
  }
  if (Status status = check_sizes(io, block_bytes_); !status) return status;
  return {storage->second->check(io, transfer), storage->second.get()};
}

kv_cache_manager::ClientErrorCode transfer_code(const Status& status, Direction direction) {
  using namespace kv_cache_manager;
  if (status.code() == codes::no_storage) return ER_GETSDK_ERROR;
  switch (status.code()) {
    case Code::ok:
    case Code::invalid_argument:
    case Code::overloaded:
    case Code::sdk_timeout:
    case Code::unsupported_memory_type:
    case Code::cuda_memcpy_error:
    case Code::cuda_stream_create_error:
    case Code::cuda_stream_synchronize_error:
    case Code::cuda_stream_destroy_error:
    case Code::cuda_host_register_error:
      return static_cast<ClientErrorCode>(status.code());
    case Code::buffers_not_released:
      return ER_CUDA_STREAM_SYNCHRONIZE_ERROR;
    case Code::no_space:
      return direction == Direction::load ? ER_SDKREAD_ERROR : ER_SDKALLOC_ERROR;
    default:
      return direction == Direction::load ? ER_SDKREAD_ERROR : ER_SDKWRITE_ERROR;
  }
}

}  // namespace kvactor::tair
