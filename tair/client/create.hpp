#pragma once

#include <memory>
#include <string_view>

#include <fmt/format.h>

#include "kv_cache_manager/client/include/common.h"
#include "runtime/api/failures.hpp"

// What the `Init` and `Create` methods of Tair's classes have in common.

namespace kvactor::tair {

using detail::without_exceptions;

/// Returns the code for `Init`. The caller of `Create` sees only a null pointer, so this logs the
/// cause.
inline kv_cache_manager::ClientErrorCode init_code(std::string_view client, const Status& status,
                                                   kv_cache_manager::ClientErrorCode failure) {
  if (status) return kv_cache_manager::ER_OK;
  core::log(LogLevel::error, fmt::format("{}::Create failed: {}", client, status.message()));
  return failure;
}

/// Implements `Create`. `Client` must have a public `Init`.
template <class Client, class Params>
std::unique_ptr<Client> create(const std::string& config, Params& init_params) noexcept try {
  auto client = std::make_unique<Client>();
  return client->Init(config, init_params) == kv_cache_manager::ER_OK ? std::move(client) : nullptr;
} catch (const std::bad_alloc&) {
  return nullptr;
}

}  // namespace kvactor::tair
