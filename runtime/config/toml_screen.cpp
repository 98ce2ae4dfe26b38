#include "runtime/config/toml_screen.hpp"

#include <algorithm>
#include <string>

#include "runtime/config/node.hpp"
#include "runtime/config/text.hpp"

namespace kvactor::config {
namespace {

bool is_ascii(char c) {
  return static_cast<unsigned char>(c) < 0x80;
}

// Knows only where strings and comments end. Bad syntax is left for the parser to report.
class Screen {
 public:
  explicit Screen(std::string_view text) : text_(text) {}

  Status run() {
    while (at_ < text_.size()) {
      const char c = text_[at_];
      if (c == '#') {
        at_ = std::min(text_.find('\n', at_), text_.size());
      } else if (auto status = c == '"' || c == '\'' ? skip_string(c) : count(c); !status) {
        return status;
      }
    }
    return {};
  }

  [[nodiscard]] std::size_t line() const {
    return static_cast<std::size_t>(std::ranges::count(text_.substr(0, at_), '\n')) + 1;
  }

 private:
  Status count(char c) {
    if (!is_ascii(c)) {
      return invalid(
          "a character outside ASCII, such as a curly quote or a no-break space, is allowed only "
          "in a comment or between straight quotes");
    }
    if (c == '.') ++dots_;
    if (c == '[' || c == '{') ++brackets_;
    if ((c == ']' || c == '}') && brackets_ > 0) --brackets_;
    if (c == '=' || c == ',' || c == '\n') dots_ = 0;
    if (dots_ >= max_document_levels || brackets_ >= max_document_levels) return too_deep();
    ++at_;
    return {};
  }

  Status skip_string(char quote) {
    const bool multi_line = text_.substr(at_).starts_with(std::string(3, quote));
    const std::string delimiter(multi_line ? 3 : 1, quote);
    for (at_ += delimiter.size(); at_ < text_.size(); ++at_) {
      if (!multi_line && text_[at_] == '\n') break;
      if (text_.substr(at_).starts_with(delimiter)) {
        // The contents of a multi-line string may end in quotes of their own.
        at_ = multi_line ? std::min(text_.find_first_not_of(quote, at_), text_.size()) : at_ + 1;
        break;
      }
      if (quote == '"' && text_[at_] == '\\') {
        const auto next = text_.find_first_not_of(" \t\r\n", ++at_);
        if (next != std::string_view::npos && !is_ascii(text_[next])) {
          return invalid("a character outside ASCII cannot follow a backslash");
        }
      }
    }
    return {};
  }

  std::string_view text_;
  std::size_t at_ = 0;
  std::size_t dots_ = 0;
  std::size_t brackets_ = 0;
};

}  // namespace

Status screen_toml(std::string_view text, std::string_view source) {
  if (text.find('\r') != std::string_view::npos && text.find('\n') == std::string_view::npos) {
    return within(source, invalid("the lines end in CR alone: save the text with LF or CRLF"));
  }
  Screen screen(text);
  const auto status = screen.run();
  return within(place(source, screen.line()), status);
}

}  // namespace kvactor::config
