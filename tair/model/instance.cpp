#include "tair/model/instance.hpp"

#include <algorithm>
#include <numeric>

#include "core/model/keys.hpp"
#include "core/model/limits.hpp"
#include "core/model/refusal.hpp"
#include "runtime/config/text.hpp"
#include "tair/errors/codes.hpp"
#include "tair/model/key_status.hpp"
#include "tair/model/uri.hpp"

namespace kvactor::tair {
namespace {

constexpr std::size_t max_registration_bytes = 256_KiB;
/// Tair's manager takes any size. This keeps their sums from overflowing.
constexpr std::int64_t max_spec_bytes = std::int64_t{1} << 32U;

Status check(const pb::Registration& given) {
  const auto lacks = [](std::string_view field) {
    return core::refuse(codes::invalid_request, "{} is missing or empty", field);
  };
  if (given.instance_group().empty()) return lacks("instance_group");
  if (given.instance_id().empty()) return lacks("instance_id");
  if (given.deployment().model_name().empty()) return lacks("model_deployment.model_name");
  if (given.deployment().dtype().empty()) return lacks("model_deployment.dtype");
  if (given.specs().empty()) return lacks("location_spec_infos");
  for (const auto& spec : given.specs()) {
    if (spec.name().empty()) return lacks("the name of a location spec");
  }
  for (const Status& limit :
       {core::check_limit("location specs", given.specs().size(), core::max_parts),
        core::check_limit("location spec groups", given.groups().size(), core::max_groups - 1),
        core::check_limit("bytes in a registration", given.ByteSizeLong(),
                          max_registration_bytes)}) {
    if (!limit) return {codes::invalid_request, limit.message()};
  }
  return {};
}

Key digest_of(const pb::Registration& given) {
  std::string text = "tair";
  const auto add = [&text](const auto&... fields) {
    ((text += fmt::format(" {}:{}", fmt::formatted_size("{}", fields), fields)), ...);
  };
  const pb::Deployment& model = given.deployment();
  add(given.instance_id(), given.block_tokens(), model.model_name(), model.dtype(), model.use_mla(),
      model.tp_size(), model.dp_size(), model.lora_name(), model.pp_size(), model.extra(),
      given.specs().size());
  for (const auto& spec : given.specs()) add(spec.name(), spec.size_bytes());
  for (const auto& group : given.groups()) {
    add(group.name(), group.specs().size());
    for (const std::string& spec : group.specs()) add(spec);
  }
  return core::digest(text);
}

}  // namespace

Result<InstancePointer> Instance::from(pb::Registration registration) {
  if (Status status = check(registration); !status) return status;
  auto& groups = *registration.mutable_groups();
  std::stable_sort(
      groups.pointer_begin(), groups.pointer_end(),
      [](const auto* left, const auto* right) { return left->name() < right->name(); });

  auto made = std::make_shared<Instance>();
  std::map<std::string_view, std::uint32_t> spec_by_name;
  for (const auto& spec : registration.specs()) {
    if (!spec_by_name.emplace(spec.name(), made->specs_.size()).second) {
      return core::refuse(codes::invalid_request, "the location spec {} is given twice",
                          config::excerpt(spec.name()));
    }
    const auto size_bytes = std::clamp<std::int64_t>(spec.size_bytes(), 0, max_spec_bytes);
    made->specs_.push_back(
        {spec.name(), path_name(spec.name()), static_cast<std::uint64_t>(size_bytes)});
  }

  std::vector<std::uint32_t> all(made->specs_.size());
  std::iota(all.begin(), all.end(), 0);
  made->add_group(std::move(all));
  for (const auto& group : groups) {
    std::vector<std::uint32_t> members;
    for (const std::string& name : group.specs()) {
      const auto found = spec_by_name.find(name);
      if (found != spec_by_name.end()) members.push_back(found->second);
    }
    made->group_by_name_.emplace(group.name(), made->groups());
    made->add_group(std::move(members));
  }

  made->digest_ = digest_of(registration);
  made->folder_ = path_name(registration.instance_id());
  made->registration_ = std::move(registration);
  return InstancePointer(std::move(made));
}

void Instance::add_group(std::vector<std::uint32_t> members) {
  std::ranges::sort(members);
  members.erase(std::unique(members.begin(), members.end()), members.end());
  std::uint64_t& size_bytes = bytes_.emplace_back(0);
  for (const std::uint32_t spec : members) size_bytes += specs_[spec].size_bytes;
  members_.push_back(std::move(members));
}

std::uint16_t Instance::find_group(std::string_view name) const {
  const auto found = group_by_name_.find(name);
  return found == group_by_name_.end() ? WriteIntent::no_such_group : found->second;
}

CacheSpec Instance::cache_spec() const {
  CacheSpec spec{
      .model = "tair/" + folder_, .revision = to_hex(digest_), .dtype = "bytes", .block_tokens = 1};
  for (const Spec& each : specs_) spec.parts.push_back({each.part, each.size_bytes});
  for (std::size_t group = 0; group < groups(); ++group) {
    if (members_[group].empty()) continue;
    Group& named = spec.groups.emplace_back(Group{cache_group(static_cast<std::uint16_t>(group))});
    for (const std::uint32_t member : members_[group]) named.parts.push_back(specs_[member].part);
  }
  return spec;
}

/// The slash keeps a group's name apart from every part's.
std::string Instance::cache_group(std::uint16_t group) {
  return fmt::format("/{}", group);
}

}  // namespace kvactor::tair
