#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace kvactor::cli {

/// Any bytes as the text of an XML element. Markup is escaped, what is not a character of XML in
/// UTF-8 becomes U+FFFD, and what follows the first `most_characters` becomes an ellipsis.
std::string xml_text(std::string_view bytes, std::size_t most_characters);

}  // namespace kvactor::cli
