#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kvactor/result.hpp"
#include "runtime/config/document.hpp"

namespace kvactor::tair {

/// A place in a JSON document, which may be absent or null. A value of the wrong type reads as
/// absent, and the first such failure is kept for the end.
class JsonReader {
 public:
  JsonReader(const config::Node* node, std::string path, Status& failure);

  [[nodiscard]] bool is_given() const { return node_ != nullptr; }
  /// Its name in the object that it is in.
  [[nodiscard]] const std::string& key() const { return node_->key; }

  JsonReader operator[](std::string_view member) const;
  [[nodiscard]] std::vector<JsonReader> members() const;
  [[nodiscard]] std::vector<JsonReader> items() const;

  /// Fails if it is absent or empty.
  [[nodiscard]] const JsonReader& required() const;

  // Their results may be dropped, by a caller that only checks the type.
  std::string text() const;
  std::vector<std::string> texts() const;
  bool flag() const;
  std::int64_t number(std::int64_t least, std::int64_t most, std::int64_t if_absent = 0) const;

  void fail(std::string_view cause) const;

 private:
  [[nodiscard]] bool is(config::Node::Type type, std::string_view name) const;

  const config::Node* node_;
  std::string path_;
  Status* failure_;
};

}  // namespace kvactor::tair
