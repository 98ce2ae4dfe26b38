#pragma once

#include <map>
#include <string>
#include <string_view>

#include "kvactor/result.hpp"

namespace kvactor::backends::store::aws {

/// Values by their keys, in lower case. A key that is indented under another is "OUTER.INNER".
using Section = std::map<std::string, std::string>;
/// By their names, such as "default" and "profile work".
using Sections = std::map<std::string, Section>;

/// Reads the text of AWS's shared credentials file or config file. A failure is `invalid_config`.
/// It names the line and never quotes it.
Result<Sections> parse_shared_file(std::string_view text);

}  // namespace kvactor::backends::store::aws
