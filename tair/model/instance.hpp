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

/// A registration, checked, with its names resolved. It is one cache of the runtime, whose parts
/// are its specs.
class Instance {
 public:
  struct Spec {
    std::string name;
    /// The name in URIs and paths, which is its part's too.
    std::string part;
    std::uint64_t size_bytes = 0;
  };

  static Result<std::shared_ptr<const Instance>> from(pb::Registration registration);

  /// With its groups sorted by name.
  [[nodiscard]] const pb::Registration& registration() const { return registration_; }
  /// Equal for two registrations exactly if one may repeat the other. The disk tier stores it as
  /// part of the cache's identity, so it must never change.
  [[nodiscard]] Key digest() const { return digest_; }
  [[nodiscard]] const std::string& folder() const { return folder_; }
  [[nodiscard]] const std::vector<Spec>& specs() const { return specs_; }

  // Groups are numbered as in `Standing`.
  [[nodiscard]] std::size_t groups() const { return members_.size(); }
  /// Or `Wish::no_such_group`.
  [[nodiscard]] std::uint16_t find_group(std::string_view name) const;
  /// Indexes into `specs`, ascending.
  [[nodiscard]] std::span<const std::uint32_t> specs_of(std::uint16_t group) const {
    return members_[group];
  }
  [[nodiscard]] std::uint64_t bytes_of(std::uint16_t group) const { return bytes_[group]; }

  [[nodiscard]] CacheSpec cache_spec() const;
  /// What the cache calls a group that has any spec.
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
