#pragma once

#include <memory>
#include <span>

#include "backends/transport/ucx/library.hpp"
#include "backends/transport/ucx/parameters.hpp"

namespace kvactor::backends::ucx {

/// UCX, configured and with its devices open. It must outlive its workers.
class Context {
 public:
  explicit Context(const Library& library) : ucx(library) {}
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  Status open(const Parameters& parameters);
  /// RDMA devices pin the memory, and TCP does nothing. After a failure UCX goes on without.
  Status register_pool(std::shared_ptr<core::PoolMemory> pool);
  [[nodiscard]] std::string transports() const;

  /// TCP copies each segment once more anyway, so a rendezvous only costs it a round trip.
  [[nodiscard]] bool sends_eagerly(std::size_t size_bytes) const;
  [[nodiscard]] ucp_context_h handle() const { return handle_; }
  /// Null unless these bytes are in the registered pool.
  [[nodiscard]] ucp_mem_h registration_of(std::span<const std::byte> bytes) const;
  [[nodiscard]] Status failure(Code code, const char* what, ucs_status_t status) const;

  const Library& ucx;

 private:
  ucp_context_h handle_ = nullptr;
  /// It has only TCP, with the default segments and threshold.
  bool is_plain_tcp_ = false;
  std::shared_ptr<core::PoolMemory> pool_;
  ucp_mem_h registration_ = nullptr;
};

/// UCX accepts any key at first, and logs this line once a worker's transports have left some over.
bool lists_unused_keys(const std::string& line);
/// Fails if this line of the log rejects one of the given keys or its value.
Status check_keys(const Parameters::Values& given, const std::string& line);

}  // namespace kvactor::backends::ucx
