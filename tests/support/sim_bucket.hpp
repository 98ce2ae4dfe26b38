#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/admission/deadlines.hpp"
#include "core/model/part_descriptor.hpp"
#include "core/store/bucket.hpp"

namespace kvactor::test {

/// A store in memory, which any number of runtimes may share. Its calls take no time: a test makes
/// the store slow by freezing the actors named "store_io".
class SimBucket final : public core::store::Bucket {
 public:
  static constexpr const char* url = "s3://simulated/cache";

  enum class Call : std::uint8_t { list, read, create, erase };
  enum class Fault : std::uint8_t {
    none,
    refused,      ///< The call fails, and does nothing.
    answer_lost,  ///< It has its effect, and fails.
    repeated,     ///< It has its effect, and is answered as if it had been sent again.
    flipped,      ///< A read gives one wrong bit.
  };

  /// By folder and name, joined with a slash.
  std::map<std::string, std::vector<std::byte>> objects;
  /// Every call is refused.
  bool is_down = false;
  /// What a refused call fails with.
  Status refusal{Code::unreachable, "it is down"};
  bool ignores_conditions = false;
  /// If set, it runs before each call, with the object or the folder, and decides the call's fate.
  std::function<Fault(Call, const std::string&)> on_call;
  std::map<Call, std::size_t> calls;

  /// The time of day on one more host. No two hosts agree.
  core::WallClock clock_for(std::function<core::Time()> now) {
    return [now = std::move(now), skew = std::chrono::seconds(++hosts_)] {
      return core::WallTime(now().time_since_epoch()) + skew;
    };
  }

  /// The objects whose names end like this, in order.
  [[nodiscard]] std::vector<std::string> named(const std::string& ending) const {
    std::vector<std::string> names;
    for (const auto& [name, bytes] : objects) {
      if (name.ends_with(ending)) names.push_back(name);
    }
    return names;
  }
  [[nodiscard]] std::uint64_t size_bytes() const {
    std::uint64_t total = 0;
    for (const auto& [name, bytes] : objects) total += bytes.size();
    return total;
  }

  Result<std::vector<core::store::Listed>> list(const std::string& folder,
                                                const core::store::Limit& /*limit*/) override {
    const Fault fault = begin(Call::list, folder);
    if (fault == Fault::refused || fault == Fault::answer_lost) return refusal;
    std::vector<core::store::Listed> listed;
    for (const auto& [name, bytes] : objects) {
      if (name.starts_with(folder + "/"))
        listed.push_back({name.substr(folder.size() + 1), bytes.size()});
    }
    return listed;
  }

  Status read(const std::string& folder, const std::string& name, std::uint64_t offset,
              std::span<const std::span<std::byte>> memory,
              const core::store::Limit& limit) override {
    const Fault fault = begin(Call::read, folder + "/" + name);
    if (limit.is_cancelled != nullptr && *limit.is_cancelled) return {Code::cancelled, "cancelled"};
    if (fault == Fault::refused) return refusal;
    const auto found = objects.find(folder + "/" + name);
    if (found == objects.end()) return {Code::miss, "there is no such object"};
    std::span<const std::byte> rest = found->second;
    rest = rest.subspan(std::min<std::uint64_t>(offset, rest.size()));
    for (const std::span<std::byte> bytes : memory) {
      std::copy_n(rest.data(), std::min(bytes.size(), rest.size()), bytes.data());
      if (rest.size() < bytes.size()) return {Code::checksum_mismatch, "the object is too short"};
      rest = rest.subspan(bytes.size());
    }
    if (fault == Fault::flipped) memory.back().back() ^= std::byte{1};
    return fault == Fault::answer_lost ? refusal : Status();
  }

  Status create(const std::string& folder, const std::string& name,
                std::span<const std::span<const std::byte>> bytes,
                const core::store::Limit& /*limit*/) override {
    const Fault fault = begin(Call::create, folder + "/" + name);
    if (fault == Fault::refused) return refusal;
    Status taken(Code::already_stored, "the name is taken");
    const auto [object, is_new] = objects.try_emplace(folder + "/" + name);
    if (!is_new && !ignores_conditions) return taken;
    object->second.clear();
    for (const auto each : bytes) {
      object->second.insert(object->second.end(), each.data(), each.data() + each.size());
    }
    return fault == Fault::answer_lost ? refusal : fault == Fault::repeated ? taken : Status();
  }

  Status erase(const std::string& folder, const std::string& name,
               const core::store::Limit& /*limit*/) override {
    const Fault fault = begin(Call::erase, folder + "/" + name);
    if (fault == Fault::refused) return refusal;
    objects.erase(folder + "/" + name);
    return fault == Fault::answer_lost ? refusal : Status();
  }

 private:
  Fault begin(Call call, const std::string& name) {
    ++calls[call];
    if (is_down) return Fault::refused;
    return on_call ? std::function(on_call)(call, name) : Fault::none;
  }

  std::int64_t hosts_ = 0;
};

}  // namespace kvactor::test
