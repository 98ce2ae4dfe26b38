#pragma once

#include <memory>

namespace kvactor::core {

/// What the gate hands out. It learns when each one is destroyed.
class KeepAliveToken {};

/// Keeps the node's actors running. Shutdown waits until the last one is destroyed.
using KeepAlive = std::shared_ptr<KeepAliveToken>;

}  // namespace kvactor::core
