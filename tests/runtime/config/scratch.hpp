#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <unistd.h>

#include "runtime/config/settings.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {

/// A folder of its own, and an environment without `KVACTOR_` variables, for one test.
class Scratch {
 public:
  Scratch() : outer_(take_variables()) {
    folder_ = (std::filesystem::temp_directory_path() / "kvactor-config-XXXXXX").string();
    REQUIRE(mkdtemp(folder_.data()) != nullptr);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    take_variables();
    for (const auto& [name, value] : outer_) set(name, value);
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  [[nodiscard]] const std::string& folder() const { return folder_; }

  void set(const std::string& name, const std::string& value) const {
    setenv(name.c_str(), value.c_str(), 1);
  }

  /// Returns the file's path.
  std::string write(std::string_view bytes, const std::string& name = "kv.toml") const {
    auto path = folder_ + "/" + name;
    std::ofstream(path, std::ios::binary) << bytes;
    return path;
  }

  Result<config::Settings> resolve_file(std::string_view bytes) const {
    return config::resolve({.file = write(bytes)});
  }

 private:
  using Variables = std::vector<std::pair<std::string, std::string>>;

  static Variables take_variables() {
    Variables taken;
    for (char** entry = environ; *entry != nullptr; ++entry) {
      const std::string_view text = *entry;
      if (!text.starts_with("KVACTOR_")) continue;
      taken.emplace_back(text.substr(0, text.find('=')), text.substr(text.find('=') + 1));
    }
    for (const auto& variable : taken) unsetenv(variable.first.c_str());
    return taken;
  }

  Variables outer_;
  std::string folder_;
};

/// Checks for an `invalid_config` failure whose message has every one of `phrases`.
inline void check_refused(const Status& status, std::initializer_list<std::string> phrases) {
  CHECK(status.code() == Code::invalid_config);
  for (const auto& phrase : phrases) CHECK_THAT(status.message(), says(phrase));
}

/// The value of a result that has to be a success.
template <class T>
T value_of(Result<T> result) {
  INFO(result.message());
  REQUIRE(result.ok());
  return *std::move(result);
}

}  // namespace kvactor::test
