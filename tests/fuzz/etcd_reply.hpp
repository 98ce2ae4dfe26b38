#pragma once

#include <string_view>

namespace kvactor::fuzz {

/// Has etcd's gateway make the call that the first byte picks. The rest is the body of the reply.
void check_etcd_reply(std::string_view input, int status);

}  // namespace kvactor::fuzz
