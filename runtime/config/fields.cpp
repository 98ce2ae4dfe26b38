#include "runtime/config/fields.hpp"

#include <type_traits>

#include <fmt/core.h>

#include "runtime/config/text.hpp"

namespace kvactor::config {
namespace {

template <class Kind, class InLayer, class InSettings>
Field make_field(std::string_view table, std::string_view key, Kind kind, InLayer in_layer,
                 InSettings in_settings) {
  // The member may be narrower than its kind's values, once the kind has checked the range.
  using Value = typename std::remove_cvref_t<std::invoke_result_t<InLayer, Config&>>::value_type;
  Field field{table, key};
  field.read = [=](const Node& node, Config& layer) {
    const auto value = kind.read(node);
    if (!value) return value.status();
    const auto accepted = kind.accept(*value);
    if (accepted) in_layer(layer) = static_cast<Value>(*accepted);
    return accepted.status();
  };
  field.apply = [=](const Config& layer, Settings& settings) {
    const auto& value = in_layer(layer);
    if (!value) return Status();
    const auto accepted = kind.accept(*value);
    if (accepted) in_settings(settings) = static_cast<Value>(*accepted);
    return accepted.status();
  };
  field.extract = [=](const Settings& settings, Config& layer) {
    in_layer(layer) = in_settings(settings);
  };
  field.write = [=](const Config& layer, Sizes sizes) -> std::optional<Node> {
    const auto& value = in_layer(layer);
    if (!value) return std::nullopt;
    return kind.write(*value, sizes);
  };
  return field;
}

}  // namespace

// A macro, so that a key cannot be spelled differently from its member of `Config`.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define KVACTOR_FIELD(table, key, kind, setting)                                \
  make_field(                                                                   \
      #table, #key, kind, [](auto& layer) -> auto& { return layer.table.key; }, \
      [](auto& settings) -> auto& { return settings.table.setting; })
// NOLINTEND(bugprone-macro-parentheses)

std::vector<Field> all_fields() {
  return {
      KVACTOR_FIELD(memory, size, Size{.least_bytes = 0}, size_bytes),
      KVACTOR_FIELD(memory, max_blocks, Count{}, max_blocks),
      KVACTOR_FIELD(memory, policy, Choice("lru, adaptive"), policy),
      KVACTOR_FIELD(disk, path, Path{}, path),
      KVACTOR_FIELD(disk, size, Size{.least_bytes = 1_MiB}, size_bytes),
      KVACTOR_FIELD(timeouts, match, Timeout{}, match),
      KVACTOR_FIELD(timeouts, load, Timeout{}, load),
      KVACTOR_FIELD(timeouts, save, Timeout{}, save),
      KVACTOR_FIELD(timeouts, flush, Timeout{}, flush),
      KVACTOR_FIELD(timeouts, peer, Timeout{}, peer),
      KVACTOR_FIELD(timeouts, join, Timeout{}, join),
      KVACTOR_FIELD(limits, queued_operations, Count{}, queued_operations),
      KVACTOR_FIELD(limits, queued_bytes, Size{}, queued_bytes),
      KVACTOR_FIELD(cluster, name, Text{}, name),
      KVACTOR_FIELD(cluster, listen, Address{}, listen),
      KVACTOR_FIELD(cluster, leader, Address{}, leader),
      KVACTOR_FIELD(cluster, etcd, Addresses{}, etcd),
      KVACTOR_FIELD(cluster, credential, Path{}, credential),
      KVACTOR_FIELD(cluster, etcd_credential, Path{}, etcd_credential),
      KVACTOR_FIELD(cluster, folder, Path{}, folder),
      KVACTOR_FIELD(cluster, without_leader, Choice("fail, start"), without_leader),
      KVACTOR_FIELD(cluster, staging, Size{.least_bytes = 1_MiB}, staging_bytes),
      KVACTOR_FIELD(copy, lanes, Count{.most = 64}, lanes),
  };
}

#undef KVACTOR_FIELD

std::string Field::name() const {
  return fmt::format("{}.{}", table, key);
}

std::string Field::variable() const {
  return to_upper(fmt::format("KVACTOR_{}_{}", table, key));
}

}  // namespace kvactor::config
