#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kvactor/key.hpp"
#include "kvactor/result.hpp"
#include "kvactor/spec.hpp"
#include "tair/model/manager.pb.h"

namespace kvactor::tair {

/// What Tair calls an instance: a model's deployment, as a client has registered it. Each is one
/// cache of the runtime, and its location specs are that cache's parts.
class Instance {
 public:
  struct Spec {
    std::string name;
    /// The spec's name in URIs and paths, and the name of its part in the cache.
    std::string part;
    std::uint64_t size_bytes = 0;
  };

  static Result<std::shared_ptr<const Instance>> from(pb::Registration registration);

  /// The registration, with its groups sorted by name.
  [[nodiscard]] const pb::Registration& registration() const { return registration_; }
  /// Two registrations have the same digest exactly if one may repeat the other. The disk tier
  /// stores it as part of the cache's identity, so its computation must never change.
  [[nodiscard]] Key digest() const { return digest_; }
  [[nodiscard]] const std::string& folder() const { return folder_; }
  [[nodiscard]] const std::vector<Spec>& specs() const { return specs_; }

  // Groups are numbered as in `KeyStatus::group`.
  [[nodiscard]] std::size_t groups() const { return members_.size(); }
  /// Returns the group's number, or `WriteIntent::no_such_group`.
  [[nodiscard]] std::uint16_t find_group(std::string_view name) const;
  /// Indexes into `specs`, ascending.
  [[nodiscard]] std::span<const std::uint32_t> specs_of(std::uint16_t group) const {
    return members_[group];
  }
  [[nodiscard]] std::uint64_t bytes_of(std::uint16_t group) const { return bytes_[group]; }

  [[nodiscard]] CacheSpec cache_spec() const;
  /// The cache's name for a group that has at least one spec.
  [[nodiscard]] static std::string cache_group(std::uint16_t group);

 private:
  void add_group(std::vector<std::uint32_t> members);

  pb::Registration registration_;
  Key digest_;
  std::string folder_;
  std::vector<Spec> specs_;
  std::vector<std::vector<std::uint32_t>> members_;
  std::vector<std::uint64_t> bytes_;
  std::map<std::string, std::uint16_t, std::less<>> group_by_name_;
};

using InstancePointer = std::shared_ptr<const Instance>;

}  // namespace kvactor::tair
