#pragma once

#include <string>

#include "kvactor/result.hpp"

namespace kvactor::backends::net {

/// Returns PEM text with a new key and its self-signed certificate, which is both identity and CA.
Result<std::string> make_credential();

/// Writes a new credential to a file that only this user can read. It fails with `invalid_argument`
/// if the path exists.
Status write_new_credential(const std::string& path);

}  // namespace kvactor::backends::net
