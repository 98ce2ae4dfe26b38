#pragma once

#include <cstdint>
#include <optional>

#include "core/devices/direct_read.hpp"
#include "kvactor/backends.hpp"

namespace kvactor::config {

/// What the GDS or GDS_MT backend asks for, if one is enabled; of the two, GDS_MT. Requires a table
/// that has been checked.
std::optional<core::DirectSettings> direct_settings(const Backends& backends);

}  // namespace kvactor::config
