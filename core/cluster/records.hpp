#pragma once

#include <memory>
#include <string>

#include "kvactor/result.hpp"

namespace kvactor::core::cluster {

/// A store of small named records that outlive the process: files in a folder, or keys in etcd. Its
/// calls block, and only one thread at a time may make them.
class Records {
 public:
  virtual ~Records() = default;

  /// Empty if there is no such record.
  virtual Result<std::string> read(const std::string& name) = 0;
  /// Replaces a record atomically and durably. Where two nodes can write at once, as in etcd, this
  /// must be the record that was read last, and the call fails if it has changed since.
  virtual Status write(const std::string& name, const std::string& bytes) = 0;
};

/// Where a node keeps what its cluster must remember.
struct RecordDevices {
  /// The store that every leader of the cluster shares. Only the leader uses it.
  std::shared_ptr<Records> cluster{};
  /// Whether `cluster` suits records that change with every removal. If not, a history is recorded
  /// without its log, and only when a node would otherwise not notice that it is behind.
  bool keeps_removed_keys = false;
  /// The folder of the node's disk tier, if it has one, and that folder's `Disk::place`.
  std::shared_ptr<Records> disk{};
  std::string place{};
};

}  // namespace kvactor::core::cluster
