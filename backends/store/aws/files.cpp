#include "backends/store/aws/files.hpp"

#include <algorithm>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "core/model/refusal.hpp"

// INI libraries know neither the nested keys of these files nor lines as long as a session token.

namespace kvactor::backends::store::aws {
namespace {

/// The line without its comment, and without white space at its ends.
std::string content_of(std::string line) {
  for (std::size_t at = 0; (at = line.find_first_of("#;", at)) != std::string::npos; ++at) {
    if (at == 0 || absl::ascii_isspace(line[at - 1]) || line[at - 1] == ']') line.resize(at);
  }
  absl::StripAsciiWhitespace(&line);
  return line;
}

std::string unquoted(std::string text) {
  absl::StripAsciiWhitespace(&text);
  const bool is_quoted =
      text.size() >= 2 && text.front() == text.back() && (text[0] == '"' || text[0] == '\'');
  return is_quoted ? text.substr(1, text.size() - 2) : text;
}

/// Makes `[ profile  "a b" ]` into `profile a b`.
std::string section_name(const std::string& header) {
  const std::string name = absl::StrReplaceAll(header.substr(1, header.size() - 2), {{"\"", ""}});
  return absl::StrJoin(absl::StrSplit(name, absl::ByAnyChar(" \t"), absl::SkipEmpty()), " ");
}

}  // namespace

Result<Sections> parse_shared_file(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) {
    return Status(Code::invalid_config, "it is not UTF-8: if it is UTF-16, save it as UTF-8");
  }
  const std::string plain = absl::StrReplaceAll(
      std::string(text), {{"\xEF\xBB\xBF", ""}, {"\xC2\xA0", " "}, {"\r\n", "\n"}, {"\r", "\n"}});
  Sections sections;
  Section* section = nullptr;
  // The last key without a value, under which others may be indented.
  std::string outer;
  std::size_t outer_indent = 0;
  std::size_t number = 0;
  for (const std::string& line : std::vector<std::string>(absl::StrSplit(plain, '\n'))) {
    ++number;
    const std::string content = content_of(line);
    if (content.empty()) continue;
    if (content.starts_with('[') && content.ends_with(']')) {
      section = &sections[section_name(content)];
      outer.clear();
      continue;
    }
    const std::size_t equals = content.find_first_of("=:");
    if (equals == std::string::npos || section == nullptr) {
      return core::refuse(Code::invalid_config, "line {} {}", number,
                          section == nullptr ? "comes before the first [PROFILE]"
                                             : "is neither [PROFILE] nor KEY = VALUE");
    }
    std::string key = absl::AsciiStrToLower(unquoted(content.substr(0, equals)));
    const std::string value = unquoted(content.substr(equals + 1));
    const std::size_t indent = line.find_first_not_of(" \t");
    if (!outer.empty() && indent > outer_indent) {
      key = fmt::format("{}.{}", outer, key);
    } else {
      outer = value.empty() ? key : "";
      outer_indent = indent;
    }
    if (!value.empty()) (*section)[key] = value;
  }
  return sections;
}

}  // namespace kvactor::backends::store::aws
