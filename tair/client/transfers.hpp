#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>

#include "tair/client/storage.hpp"
#include "tair/config/config.hpp"

namespace kvactor::tair {

/// A worker's loads and saves: it checks each call, and hands every URI to the storage of its host.
class Transfers {
 public:
  using Storages = std::map<std::string, std::shared_ptr<Storage>, std::less<>>;

  /// Requires a storage. `block_bytes` is the size of the worker's own spec.
  Transfers(Storages storages, std::uint64_t block_bytes, SdkConfig config)
      : storages_(std::move(storages)), block_bytes_(block_bytes), config_(config) {}

  /// A bad URI or buffer fails the call before anything is touched.
  Status run(core::Direction direction, const kv_cache_manager::UriStrVec& uris,
             const kv_cache_manager::BlockBuffers& buffers);

 private:
  Result<Storage*> route(BlockIo& io, const TransferCall& transfer) const;

  const Storages storages_;
  const std::uint64_t block_bytes_;
  const SdkConfig config_;
  std::atomic<std::size_t> running_{0};
};

/// Converts a status to one of the codes that Tair's loads and saves return.
kv_cache_manager::ClientErrorCode transfer_code(const Status& status, core::Direction direction);

}  // namespace kvactor::tair
