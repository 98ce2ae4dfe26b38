#include "cli/output/xml_text.hpp"

#include <iterator>

#include <fmt/format.h>
#include <utf8cpp/utf8.h>

namespace kvactor::cli {
namespace {

constexpr char32_t replacement = 0xFFFD;
constexpr char32_t ellipsis = 0x2026;

bool is_printable(char32_t character) {
  return (character >= 0x20 && character < 0x7F) || (character >= 0xA0 && character < 0xD800) ||
         (character >= 0xE000 && character <= 0xFFFD) ||
         (character >= 0x10000 && character <= 0x10FFFF);
}

void append(std::string& text, char32_t character) {
  const bool is_markup = character == '<' || character == '>' || character == '&';
  if (character < 0x7F && !is_markup) {
    text += static_cast<char>(character);
  } else {
    text += fmt::format("&#{};", static_cast<unsigned>(character));
  }
}

}  // namespace

std::string xml_text(std::string_view bytes, std::size_t most_characters) {
  std::string valid;
  utf8::replace_invalid(bytes.begin(), bytes.end(), std::back_inserter(valid), replacement);
  std::string text;
  auto next = valid.cbegin();
  for (std::size_t count = 0; count < most_characters && next != valid.cend(); ++count) {
    const char32_t character = utf8::next(next, valid.cend());
    append(text, is_printable(character) ? character : replacement);
  }
  if (next != valid.cend()) append(text, ellipsis);
  return text;
}

}  // namespace kvactor::cli
