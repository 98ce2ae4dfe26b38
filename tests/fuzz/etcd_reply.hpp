#pragma once

#include <string_view>

namespace kvactor::fuzz {

/// Has etcd's client make the call that the first byte picks. The second sets how many bytes arrive
/// at a time, and the rest is the server's reply. With `is_body`, that first gets a sound head.
void check_etcd_reply(std::string_view input, bool is_body);

}  // namespace kvactor::fuzz
