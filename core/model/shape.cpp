#include "core/model/shape.hpp"

#include <algorithm>
#include <utility>

#include "core/model/limits.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::core {
namespace {

constexpr Code invalid = Code::invalid_argument;

Status check_deployment(const CacheSpec& spec) {
  if (spec.model.empty()) return refuse(invalid, "the cache's model is not named");
  if (spec.dtype.empty()) return refuse(invalid, "the cache's dtype is not named");
  if (spec.block_tokens == 0) return refuse(invalid, "block_tokens must be at least 1");
  if (spec.parts.empty()) return refuse(invalid, "a cache needs at least one part");
  const std::size_t longest =
      std::max({spec.model.size(), spec.revision.size(), spec.dtype.size(), spec.layout.size()});
  if (Status text = check_limit("bytes in a field of the spec", longest, max_text_bytes); !text) {
    return text;
  }
  if (Status parts = check_limit("parts", spec.parts.size(), max_parts); !parts) return parts;
  return check_limit("groups", spec.groups.size(), max_groups);
}

Status check_part(const Part& part) {
  if (part.size_bytes == 0) return refuse(invalid, "part '{}' has no bytes", part.name);
  if (part.layers == 0 || part.size_bytes % part.layers != 0) {
    return refuse(invalid, "the {} bytes of part '{}' are not {} equal layers", part.size_bytes,
                  part.name, part.layers);
  }
  if (Status layers = check_limit("layers", part.layers, max_layers); !layers) return layers;
  return check_limit(fmt::format("bytes in part '{}'", part.name), part.size_bytes, max_part_bytes);
}

}  // namespace

Result<Shape> Shape::from(const CacheSpec& spec) {
  if (Status status = check_deployment(spec); !status) return status;
  Shape shape;
  shape.spec_ = spec;
  if (Status status = shape.add_parts(); !status) return status;
  if (Status status = shape.add_groups(); !status) return status;
  return shape;
}

Status Shape::add_parts() {
  for (std::uint32_t index = 0; index < spec_.parts.size(); ++index) {
    if (Status status = add_name(spec_.parts[index].name, {index}); !status) return status;
    if (Status status = check_part(spec_.parts[index]); !status) return status;
  }
  return {};
}

Status Shape::add_groups() {
  for (const Group& group : spec_.groups) {
    PartSet parts;
    for (const std::string& name : group.parts) {
      const PartSet* named = find(name);
      if (named == nullptr || spec_.parts[named->front()].name != name) {
        return refuse(invalid, "group '{}' names '{}', which is not a part", group.name, name);
      }
      parts.push_back(named->front());
    }
    if (parts.empty()) return refuse(invalid, "group '{}' has no parts", group.name);
    std::ranges::sort(parts);
    if (std::ranges::adjacent_find(parts) != parts.end()) {
      return refuse(invalid, "group '{}' names a part twice", group.name);
    }
    if (Status status = add_name(group.name, std::move(parts)); !status) return status;
  }
  return {};
}

Status Shape::add_name(const std::string& name, PartSet parts) {
  if (name.empty()) return refuse(invalid, "every part and group needs a name");
  if (Status text = check_limit("bytes in a name", name.size(), max_text_bytes); !text) return text;
  if (names_.emplace(name, std::move(parts)).second) return {};
  return refuse(invalid, "two parts or groups are named '{}'", name);
}

std::vector<std::uint64_t> Shape::part_bytes() const {
  std::vector<std::uint64_t> sizes;
  sizes.reserve(spec_.parts.size());
  for (const Part& part : spec_.parts) sizes.push_back(part.size_bytes);
  return sizes;
}

const PartSet* Shape::find(std::string_view name) const {
  const auto found = names_.find(name);
  return found == names_.end() ? nullptr : &found->second;
}

std::string Shape::identity() const {
  // Each text follows its length, so that no two lists of fields read the same.
  const auto text = [](const std::string& field) {
    return fmt::format("{}:{};", field.size(), field);
  };
  std::string all = text(spec_.model) + text(spec_.revision) + text(spec_.dtype) +
                    text(spec_.layout) + fmt::format("{};", spec_.block_tokens);
  for (const Part& part : spec_.parts) {
    all += text(part.name) + fmt::format("{};{};", part.size_bytes, part.layers);
  }
  return all;
}

}  // namespace kvactor::core
