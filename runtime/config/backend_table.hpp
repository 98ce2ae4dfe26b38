#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kvactor/backends.hpp"
#include "kvactor/result.hpp"
#include "runtime/config/node.hpp"

namespace kvactor::config {

/// Checks and adds the backends of a table, or of a list of names. A name that `backends` has
/// already is an error.
Status read_backends(const Node& node, std::string_view source, Backends& backends);

/// Fails on an unknown backend or a malformed value.
Status check_backends(const Backends& backends);

/// One warning for each parameter that its backend does not use.
std::vector<std::string> unused_parameters(const Backends& backends);

Node write_backends(const Backends& backends);

struct PosixParameters {
  bool use_uring = true;
  std::uint64_t kernel_queue_size = 256;
};

/// Requires a table that has been checked.
PosixParameters posix_parameters(const Backends& backends);

}  // namespace kvactor::config
