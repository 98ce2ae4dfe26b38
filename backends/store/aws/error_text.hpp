#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

namespace kvactor::backends::store::aws {

/// A server's words, made fit for a message: short, on one line, and without the secrets that it
/// was sent and may repeat.
inline std::string error_text(std::string text, std::initializer_list<std::string> secrets) {
  constexpr std::size_t longest = 240;
  for (const std::string& secret : secrets) {
    if (!secret.empty()) absl::StrReplaceAll({{secret, "<hidden>"}}, &text);
  }
  std::erase_if(text, [](char each) { return !absl::ascii_isprint(each); });
  return text.size() <= longest ? text : text.substr(0, longest) + "...";
}

}  // namespace kvactor::backends::store::aws
