#pragma once

#include <utility>

#include "core/transfer/provider.hpp"
#include "messages/interfaces.hpp"

namespace kvactor::actors {

/// A claim on this node's pool: pinned parts, fresh slots, or a fetch from the disk.
///
/// It is made before the storage actor is asked, and its id goes into the request. Its destructor
/// gives back whatever has been granted under that id, or ends the wait for it. So its holder can
/// end at any time, without waiting for an answer.
class PoolLease final : public core::Lease {
 public:
  PoolLease(messages::StorageActor storage, core::LeaseId id)
      : storage_(std::move(storage)), id_(id) {}
  ~PoolLease() override;

  [[nodiscard]] core::LeaseId id() const { return id_; }
  /// Gives up the duty to release it: a message now carries that duty, or nothing was granted.
  core::LeaseId detach() { return std::exchange(id_, 0); }

 private:
  messages::StorageActor storage_;
  core::LeaseId id_;
};

}  // namespace kvactor::actors
