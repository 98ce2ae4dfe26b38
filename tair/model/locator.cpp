#include "tair/model/locator.hpp"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include "core/model/refusal.hpp"
#include "kvactor/units.hpp"
#include "tair/model/uri.hpp"

namespace kvactor::tair {
namespace {

constexpr std::uint64_t max_answer_bytes = 256_MiB;
/// What a location takes beyond its `Form`: a key in hex, and two string objects.
constexpr std::uint64_t bytes_beside_form = 128;

}  // namespace

Locator::Locator(const Instance& instance, const std::string& file_root, std::uint64_t epoch,
                 std::span<const std::string> spec_names)
    : instance_(instance), is_file_(!file_root.empty()) {
  const absl::flat_hash_set<std::string_view> listed(spec_names.begin(), spec_names.end());
  const std::string start =
      is_file_ ? fmt::format("file://{}{}{}", file_storage, file_root, instance.folder())
               : fmt::format("kvactor://{}/{}", cache_storage, to_hex(instance.digest()));
  const std::string epoch_parameter = is_file_ ? "" : fmt::format("epoch={}&", epoch);
  for (const Instance::Spec& spec : instance.specs()) {
    forms_.push_back({fmt::format("{}/{}/", start, spec.part),
                      fmt::format("?{}size={}", epoch_parameter, spec.size_bytes),
                      listed.empty() || listed.contains(spec.name)});
  }
}

Status Locator::check_size(std::size_t blocks) const {
  std::uint64_t block_bytes = 0;
  for (std::size_t spec = 0; spec < forms_.size(); ++spec) {
    if (!forms_[spec].is_listed) continue;
    block_bytes +=
        instance_.specs()[spec].name.size() + forms_[spec].head.size() + bytes_beside_form;
  }
  return core::check_limit("bytes of locations", blocks * block_bytes, max_answer_bytes);
}

BlockLocation Locator::locate(Key key, KeyStatus key_status) const {
  const std::span<const std::uint32_t> specs = instance_.specs_of(key_status.group);
  const std::string name = is_file_ ? file_name(key, key_status.variant) : to_hex(key);
  const std::string write =
      is_file_ || key_status.variant == 0 ? "" : fmt::format("&write={}", key_status.variant);
  BlockLocation location{{}, specs.size(), is_file_};
  for (const std::uint32_t spec : specs) {
    const Form& form = forms_[spec];
    if (!form.is_listed) continue;
    location.specs.push_back(
        {instance_.specs()[spec].name, absl::StrCat(form.head, name, form.tail, write)});
  }
  return location;
}

BlockLocation Locator::placeholder() const {
  BlockLocation location{{}, forms_.size(), false};
  for (std::size_t spec = 0; spec < forms_.size(); ++spec) {
    if (forms_[spec].is_listed) location.specs.push_back({instance_.specs()[spec].name, ""});
  }
  return location;
}

}  // namespace kvactor::tair
