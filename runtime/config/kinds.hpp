#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include "kvactor/result.hpp"
#include "kvactor/units.hpp"

// The kinds of value that a key can have, with their limits. `parse` checks a text and returns its
// value. A failure does not name the key: the caller does that.

namespace kvactor::config {

struct Size {
  std::uint64_t least_bytes = 1;
  Result<std::uint64_t> parse(const std::string& text) const;
};

/// A whole number of at least 1.
struct Count {
  std::uint64_t most = std::numeric_limits<std::uint64_t>::max();
  Result<std::uint64_t> parse(const std::string& text) const;
};

/// A duration above zero, and short enough that adding it to a clock cannot overflow.
struct Timeout {
  static Result<Duration> parse(const std::string& text);
};

/// One line of UTF-8 that is not blank.
struct Text {
  static Result<std::string> parse(const std::string& text);
};

/// A local file or folder. It may be written as a `file:` URI, and may start with "~/".
struct Path {
  static Result<std::string> parse(const std::string& text);
};

/// s3://BUCKET/PREFIX, or a folder: an absolute `Path`, which comes out as file:///FOLDER.
struct StoreUrl {
  static Result<std::string> parse(const std::string& text);
};

/// An HTTP server's URL. Without a scheme it is https.
struct Endpoint {
  static Result<std::string> parse(const std::string& text);
};

/// The name of one of S3's regions.
struct Region {
  static Result<std::string> parse(const std::string& text);
};

/// One of the comma-separated `words`, in any letter case.
struct Choice {
  std::string_view words;
  Result<std::string> parse(const std::string& text) const;
};

/// HOST:PORT, with an IPv6 host in brackets. The host is not looked up.
struct Address {
  static Result<std::string> parse(const std::string& text);
};

/// A list of at least one value of another kind, or one text with commas between them.
template <class Item>
struct ListOf {};

/// One `Path`, or a list of different ones. A comma is part of a name.
struct Folders {};

/// Fails unless the text is UTF-8 without control characters.
Status check_one_line(const std::string& text);

}  // namespace kvactor::config
