#pragma once

#include <string>
#include <string_view>

#include "kvactor/config.hpp"

// The keys in the OBJ backend's table are the only secrets that a configuration may have. They stay
// in a `Config`, and whatever prints one leaves them out.

namespace kvactor::config {

/// What is printed in place of a secret. It is refused as a value.
inline constexpr std::string_view hidden_value = "<hidden>";

/// Whether a backend's parameter of this name is a secret. A misspelt one is too.
bool is_secret(std::string_view parameter);

/// Anybody's text, up to where a secret may begin: a URL's user, or a secret parameter's value.
std::string without_secrets(std::string_view text);

/// The configuration with `hidden_value` in place of each secret.
Config with_secrets_hidden(Config config);

}  // namespace kvactor::config
