#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backends/transport/ucx/library.hpp"
#include "backends/transport/ucx/parameters.hpp"

namespace kvactor::backends::ucx {

/// Memory that the devices can reach. It stays mapped for as long as anyone holds it, but is
/// registered only while its context lives.
struct Registered {
  std::span<std::byte> bytes;
  std::shared_ptr<void> owner;
  ucp_mem_h handle = nullptr;
};

bool contains(std::span<const std::byte> memory, std::span<const std::byte> stretch);

/// UCX, configured and with its devices open. It must outlive its workers.
///
/// UCX does not watch `munmap` for this context. So it must only be given memory that the context
/// has registered, which stays mapped until the context ends.
class Context {
 public:
  explicit Context(const Library& library) : ucx(library) {}
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  /// Only a wrong value of `engine_config` is `invalid_config`.
  Status open(const Parameters& parameters);
  /// Pins the pool. After a failure the context works without it.
  Status register_pool(const std::shared_ptr<core::PoolMemory>& pool);
  /// The memory of one stream's `Window`. The context reuses it once nobody else holds it.
  Result<std::shared_ptr<const Registered>> take_buffer();

  [[nodiscard]] ucp_context_h handle() const { return handle_; }
  /// Empty unless the pool is registered.
  [[nodiscard]] const Registered& pool() const { return pool_; }
  [[nodiscard]] const std::string& transports() const { return transports_; }
  [[nodiscard]] Status failure(Code code, const char* what, ucs_status_t status) const;

  const Library& ucx;

 private:
  Status configure(ucp_config_t* config, const Parameters& parameters) const;
  Result<ucp_mem_h> pin(std::span<std::byte> bytes) const;

  ucp_context_h handle_ = nullptr;
  std::size_t pinnings_ = 0;
  std::string transports_;
  Registered pool_;
  std::vector<std::shared_ptr<const Registered>> buffers_;
};

/// How much memory this process has pinned for devices, which counts against `ulimit -l`.
std::size_t pinned_bytes();

/// Whether so many more bytes can be registered, and still leave room under `ulimit -l` for UCX's
/// own buffers. UCX cannot go on when it fails to pin more of those. A refusal names `purpose`.
Status check_locked_memory(const char* purpose, std::size_t size_bytes, std::size_t pinnings);

/// Fails if this line of the log rejects one of the given keys or its value. UCX accepts any key at
/// first, and logs those that a worker's transports have left over.
Status check_keys(const Parameters::Values& given, const std::string& line);

}  // namespace kvactor::backends::ucx
