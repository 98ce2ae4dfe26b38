#pragma once

#include <functional>
#include <string>

#include "backends/http/credential.hpp"
#include "backends/store/aws/environment.hpp"
#include "backends/store/aws/keys.hpp"
#include "backends/store/call_limit.hpp"

// The three services that give out temporary keys. Each function checks its settings, and returns
// a function that asks the service, or an empty one if the environment does not name that service.

namespace kvactor::backends::store::aws {

/// A failure is `bad_credential` if the service refuses, and `unreachable` if a new try may help.
using FetchKeys = std::function<Result<Keys>(const CallLimit&)>;

/// STS's AssumeRoleWithWebIdentity, as for a Kubernetes service account with a role.
Result<FetchKeys> web_identity_service(const Environment& environment, const std::string& region,
                                       const http::Credential& authorities);
/// The agent of ECS, or of EKS Pod Identity.
Result<FetchKeys> container_service(const Environment& environment,
                                    const http::Credential& authorities);
/// Version 2 of EC2's instance metadata service. Beside a server that is not AWS's, it counts as
/// named only if one of its own settings asks for it.
Result<FetchKeys> instance_service(const Environment& environment, bool has_own_server);

}  // namespace kvactor::backends::store::aws
