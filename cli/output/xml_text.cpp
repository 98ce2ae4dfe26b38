#include "cli/output/xml_text.hpp"

#include <array>
#include <bit>

#include <fmt/format.h>

namespace kvactor::cli {
namespace {

constexpr char32_t replacement = 0xFFFD;
constexpr char32_t ellipsis = 0x2026;

/// Removes one character from the front, or one byte if no character starts there.
char32_t take_character(std::string_view& bytes) {
  const auto lead = static_cast<unsigned char>(bytes.front());
  const std::string_view rest = bytes.substr(1);
  bytes = rest;
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length == 0) return lead;
  if (length == 1 || length > 4 || rest.size() < length - 1) return replacement;
  char32_t character = lead & (0x7FU >> length);
  for (const char next : rest.substr(0, length - 1)) {
    const auto byte = static_cast<unsigned char>(next);
    if (byte >> 6U != 2) return replacement;
    character = character << 6U | (byte & 0x3FU);
  }
  bytes = rest.substr(length - 1);
  constexpr std::array<char32_t, 3> least_by_length{0x80, 0x800, 0x10000};
  return character < least_by_length[length - 2] ? replacement : character;
}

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
  std::string text;
  for (std::size_t count = 0; count < most_characters && !bytes.empty(); ++count) {
    const char32_t character = take_character(bytes);
    append(text, is_printable(character) ? character : replacement);
  }
  if (!bytes.empty()) append(text, ellipsis);
  return text;
}

}  // namespace kvactor::cli
