#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/devices/direct_read.hpp"
#include "kvactor/backends.hpp"
#include "kvactor/result.hpp"
#include "runtime/config/document.hpp"

namespace kvactor::config {

/// Checks and adds the backends of a table, or of a list of names. A name that `backends` has
/// already is an error.
Status read_backends(const Node& node, std::string_view source, Backends& backends);

Node write_backends(const Backends& backends);

/// Adds one warning for each parameter that its backend does not use.
void warn_of_unused_parameters(const Backends& backends, std::vector<std::string>& warnings);

struct PosixParameters {
  bool use_uring = true;
  std::uint64_t kernel_queue_size = 256;
};

/// Requires a table that has been checked.
PosixParameters posix_parameters(const Backends& backends);

/// What the OBJ backend's table says about the store. An empty text is unset.
struct ObjParameters {
  std::optional<std::string> url;
  std::optional<std::string> endpoint;
  std::optional<std::string> region;
  std::optional<bool> uses_virtual_addressing;
  std::string ca_bundle;
  std::string access_key;
  std::string secret_key;
  std::string session_token;
};

/// Requires a table that has been checked.
ObjParameters obj_parameters(const Backends& backends);

/// What the GDS or GDS_MT backend asks for, if one is enabled; of the two, GDS_MT. Requires a table
/// that has been checked.
std::optional<core::DirectSettings> direct_settings(const Backends& backends);

}  // namespace kvactor::config
