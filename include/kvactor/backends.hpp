#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kvactor {

/// The transfer backends that a runtime may use, with their parameters: the same table as in
/// NVIDIA Dynamo's KVBM. A backend starts only when a tier needs it.
///
/// Names are case-insensitive, and are kept in upper case. Names and parameters are checked when
/// the `Config` that holds them is used. This is a plain value, like the map inside it.
class Backends {
 public:
  using Parameters = std::map<std::string, std::string>;
  using const_iterator = std::map<std::string, Parameters>::const_iterator;

  /// UCX and POSIX: what a configuration without a backend table enables.
  static Backends defaults() { return none().add("UCX").add("POSIX"); }
  static Backends none() { return Backends(); }

  /// Enables a backend. Adding it again replaces its parameters.
  Backends& add(std::string_view name, Parameters parameters = {}) & {
    table_.insert_or_assign(upper_case(name), std::move(parameters));
    return *this;
  }
  Backends add(std::string_view name, Parameters parameters = {}) && {
    return std::move(add(name, std::move(parameters)));
  }

  [[nodiscard]] bool enabled(std::string_view name) const {
    return table_.contains(upper_case(name));
  }

  /// Returns a backend's parameters, or `nullopt` if the backend is disabled.
  [[nodiscard]] std::optional<Parameters> parameters(std::string_view name) const {
    const auto found = table_.find(upper_case(name));
    if (found == table_.end()) return std::nullopt;
    return found->second;
  }

  /// The enabled backends, in alphabetical order.
  [[nodiscard]] std::vector<std::string> names() const {
    std::vector<std::string> result;
    result.reserve(table_.size());
    for (const auto& entry : table_) result.push_back(entry.first);
    return result;
  }

  /// Pairs of a name and its parameters, in alphabetical order.
  [[nodiscard]] const_iterator begin() const noexcept { return table_.begin(); }
  [[nodiscard]] const_iterator end() const noexcept { return table_.end(); }

  bool operator==(const Backends& other) const = default;

 private:
  // Private, because `Backends{}` would not say whether it means `defaults` or `none`.
  explicit Backends() = default;

  static std::string upper_case(std::string_view name) {
    std::string upper(name);
    for (char& c : upper) {
      if (c >= 'a' && c <= 'z') c = static_cast<char>(c - 'a' + 'A');
    }
    return upper;
  }

  std::map<std::string, Parameters> table_;
};

}  // namespace kvactor
