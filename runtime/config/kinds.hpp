#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "kvactor/result.hpp"
#include "kvactor/units.hpp"
#include "runtime/config/node.hpp"

// The kinds of value that a key can have. Each has three functions:
//   read      turns a document's node into a value,
//   accept    checks a value from any layer, and returns its one spelling,
//   write     turns an accepted value into a node that reads back the same.

namespace kvactor::config {

/// How `write` shows a size: "8GiB" for people, or 8589934592 for programs.
enum class Sizes { with_units, in_bytes };

struct Size {
  std::uint64_t least_bytes = 1;

  static Result<std::uint64_t> read(const Node& node);
  Result<std::uint64_t> accept(std::uint64_t size_bytes) const;
  static Node write(std::uint64_t size_bytes, Sizes sizes);
};

/// At least 1.
struct Count {
  std::uint64_t most = std::numeric_limits<std::uint64_t>::max();

  static Result<std::uint64_t> read(const Node& node);
  Result<std::uint64_t> accept(std::uint64_t count) const;
  static Node write(std::uint64_t count, Sizes sizes);
};

/// Above zero, and short enough that adding it to a clock cannot overflow.
struct Timeout {
  static Result<Duration> read(const Node& node);
  static Result<Duration> accept(Duration timeout);
  static Node write(Duration timeout, Sizes sizes);
};

/// UTF-8 on one line.
struct Text {
  bool may_be_empty = false;

  static Result<std::string> read(const Node& node);
  Result<std::string> accept(const std::string& text) const;
  static Node write(const std::string& text, Sizes sizes);
};

/// A local file or folder. It may be written as a `file:` URI, and may start with "~/".
struct Path : Text {
  Result<std::string> accept(const std::string& text) const;
};

/// One of a few words, in any letter case.
struct Choice : Text {
  explicit Choice(std::string_view comma_separated) : words(comma_separated) {}
  Result<std::string> accept(const std::string& word) const;

  std::string_view words;
};

/// HOST:PORT, with an IPv6 host in brackets. The host is not looked up.
struct Address : Text {
  static Result<std::string> accept(const std::string& address);
};

/// At least one address.
struct Addresses {
  static Result<std::vector<std::string>> read(const Node& node);
  static Result<std::vector<std::string>> accept(std::vector<std::string> addresses);
  static Node write(const std::vector<std::string>& addresses, Sizes sizes);
};

}  // namespace kvactor::config
