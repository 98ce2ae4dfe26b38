#pragma once

#include <string>

#include "backends/store/aws/key_services.hpp"

namespace kvactor::backends::store::aws {

/// Chooses where keys come from, without asking any server. The first of these that is set wins:
/// `given`, the variables, a web identity, the profile, the container's agent and the instance's
/// role. Without any, the function gives keys without an id. One thread at a time may call it.
Result<FetchKeys> choose_key_source(const Keys& given, const Environment& environment,
                                    const std::string& region, const http::Credential& authorities,
                                    bool has_own_server);

}  // namespace kvactor::backends::store::aws
