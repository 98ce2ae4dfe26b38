#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <vector>

#include "backends/transport/ucx/context.hpp"
#include "core/cluster/devices.hpp"

namespace kvactor::backends::ucx {

using core::cluster::Fabric;

/// Calls of `ended` that are due. They wait here until no call into UCX is under way.
using Endings = std::deque<std::function<void()>>;

constexpr unsigned parcel_message_id = 1;
constexpr unsigned greeting_message_id = 2;

/// In little-endian order.
struct [[gnu::packed]] Header {
  std::uint64_t ticket = 0;
  std::uint32_t checksum = 0;
};

/// A parcel's memory as UCX takes it. It must live until the request has completed.
class Payload {
 public:
  explicit Payload(const Fabric::Memory& memory);

  [[nodiscard]] std::size_t size_bytes() const { return size_bytes_; }
  [[nodiscard]] void* buffer();
  [[nodiscard]] std::size_t count() const { return is_scattered() ? spans_.size() : size_bytes_; }
  /// All but the callback, which gets `user_data`.
  [[nodiscard]] ucp_request_param_t request(const Context& context, void* user_data) const;

  void copy_from(const void* bytes);

 private:
  [[nodiscard]] bool is_scattered() const { return spans_.size() > 1; }

  std::vector<ucp_dt_iov_t> spans_;
  std::size_t size_bytes_ = 0;
};

}  // namespace kvactor::backends::ucx
