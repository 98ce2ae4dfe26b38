#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace kvactor::backends::store::aws {

/// What requests are signed with. Without an id they go unsigned.
struct Keys {
  std::string id{};
  std::string secret{};
  std::string token{};
  /// Where they are from, for messages.
  std::string origin{};
  std::optional<std::chrono::system_clock::time_point> expiry{};

  [[nodiscard]] bool sign_like(const Keys& other) const {
    return id == other.id && secret == other.secret && token == other.token;
  }
};

}  // namespace kvactor::backends::store::aws
