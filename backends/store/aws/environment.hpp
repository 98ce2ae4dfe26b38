#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "backends/store/aws/files.hpp"
#include "core/store/url.hpp"
#include "kvactor/result.hpp"

namespace kvactor::backends::store::aws {

using Variables = std::map<std::string, std::string>;

/// The process's `AWS_` variables and `HOME`.
Variables process_variables();

/// A value, and the name by which a message calls it.
struct Setting {
  std::string value;
  std::string name;

  explicit operator bool() const { return !value.empty(); }
};

/// The AWS variables, and the chosen profile of the shared files as they were when it was read.
class Environment {
 public:
  /// A missing file is empty. A malformed one and a missing profile are `invalid_config`.
  static Result<Environment> read(Variables variables);
  [[nodiscard]] Result<Environment> read_again() const { return read(variables_); }

  /// Each is unset if it is empty.
  [[nodiscard]] Setting variable(const std::string& name) const;
  [[nodiscard]] Setting in_profile(const std::string& key) const;
  /// The variable, or else the key of the profile.
  [[nodiscard]] Setting setting(const std::string& name, const std::string& key) const;

  /// The server that is configured for "s3" or "sts", if any.
  [[nodiscard]] Result<std::optional<core::store::HttpUrl>> endpoint_of(
      const std::string& service) const;
  /// Replaces a leading "~/" with the home folder.
  [[nodiscard]] std::string expanded(const std::string& path) const;

 private:
  [[nodiscard]] Result<Sections> read_file(const std::string& name, const char* usual_path) const;

  Variables variables_;
  std::string profile_name_;
  Section profile_;
  /// The config file's section that the profile names in `services`.
  Section services_;
};

/// AWS's own server for a service in a region.
core::store::HttpUrl server_of(std::string_view service, const std::string& region);

/// Whether the text is "true", in any letter case.
bool says_true(const Setting& setting);

}  // namespace kvactor::backends::store::aws
