#include "tair/serve/wire.hpp"

#include <stdexcept>

#include <absl/strings/str_cat.h>
#include <google/protobuf/util/json_util.h>
#include <nlohmann/json.hpp>

#include "core/model/limits.hpp"
#include "runtime/config/document.hpp"

namespace kvactor::tair {
namespace {

namespace util = google::protobuf::util;

/// Limits the values in a request. Once parsed, each takes many times the size of its text, and
/// parsing it takes half a microsecond.
constexpr std::size_t max_values = 4 * core::max_keys;

/// Checks the nesting and the number of values, which Protobuf's parser does not limit. That parser
/// accepts single quotes too.
bool is_within_limits(std::string_view json) {
  std::size_t depth = 0;
  std::size_t values = 0;
  char quote = '\0';
  for (std::size_t at = 0; at < json.size(); ++at) {
    const char each = json[at];
    if (quote != '\0') {
      if (each == '\\') ++at;
      if (each == quote) quote = '\0';
    } else if (each == '"' || each == '\'') {
      quote = each;
    } else if (each == ',') {
      ++values;
    } else if (each == '{' || each == '[') {
      if (++depth > config::max_document_levels) return false;
      ++values;
    } else if ((each == '}' || each == ']') && depth != 0) {
      --depth;
    }
  }
  return values <= max_values;
}

/// Copies between two message types that have the same fields.
template <class To, class From>
To same_deployment(const From& from) {
  To to;
  to.ParseFromString(from.SerializeAsString());
  return to;
}

}  // namespace

bool from_json(const std::string& json, google::protobuf::Message& message) {
  util::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  return is_within_limits(json) && util::JsonStringToMessage(json, &message, options).ok();
}

std::string to_json(const google::protobuf::Message& message) {
  util::JsonPrintOptions options;
  options.always_print_primitive_fields = true;
  options.preserve_proto_field_names = true;
  std::string json;
  if (const auto printed = util::MessageToJsonString(message, &json, options); !printed.ok()) {
    throw std::runtime_error(printed.ToString());
  }
  return json;
}

kv_cache_manager::BlockMask from_wire(const wire::BlockMask& mask) {
  if (mask.has_offset()) {
    return mask.offset() < 0 ? SIZE_MAX : static_cast<std::size_t>(mask.offset());
  }
  const auto& flags = mask.bool_masks().values();
  return kv_cache_manager::BlockMaskVector(flags.begin(), flags.end());
}

wire::BlockMask to_wire(const kv_cache_manager::BlockMask& mask) {
  wire::BlockMask made;
  if (const auto* flags = std::get_if<kv_cache_manager::BlockMaskVector>(&mask)) {
    for (const bool flag : *flags) made.mutable_bool_masks()->add_values(flag);
  } else {
    made.set_offset(static_cast<std::int32_t>(std::get<kv_cache_manager::BlockMaskOffset>(mask)));
  }
  return made;
}

pb::Registration from_wire(const wire::RegisterInstanceRequest& request) {
  pb::Registration registration;
  registration.set_instance_group(request.instance_group());
  registration.set_instance_id(request.instance_id());
  registration.set_block_tokens(request.block_size());
  *registration.mutable_deployment() = same_deployment<pb::Deployment>(request.model_deployment());
  for (const wire::SpecInfo& given : request.location_spec_infos()) {
    auto& spec = *registration.add_specs();
    spec.set_name(given.name());
    spec.set_size_bytes(given.size());
  }
  for (const wire::SpecGroup& given : request.location_spec_groups()) {
    auto& group = *registration.add_groups();
    group.set_name(given.name());
    *group.mutable_specs() = given.spec_names();
  }
  return registration;
}

wire::GetInstanceInfoResponse::InstanceInfo to_wire(const pb::Registration& registration) {
  wire::GetInstanceInfoResponse::InstanceInfo info;
  info.set_instance_group_name(registration.instance_group());
  info.set_instance_id(registration.instance_id());
  info.set_block_size(registration.block_tokens());
  *info.mutable_model_deployment() =
      same_deployment<wire::ModelDeployment>(registration.deployment());
  for (const auto& spec : registration.specs()) {
    wire::SpecInfo& made = *info.add_location_spec_infos();
    made.set_name(spec.name());
    made.set_size(spec.size_bytes());
  }
  for (const auto& group : registration.groups()) {
    wire::SpecGroup& made = *info.add_location_spec_groups();
    made.set_name(group.name());
    *made.mutable_spec_names() = group.specs();
  }
  return info;
}

std::string with_locations(std::string json, const std::vector<BlockLocation>& locations) {
  const auto quoted = [](const std::string& text) {
    return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  };
  json.back() = ',';
  json += R"("locations":[)";
  for (const BlockLocation& location : locations) {
    // Tair has no name for kvactor's own storage.
    absl::StrAppend(&json, json.back() == '[' ? "" : ",", R"({"type":")",
                    location.is_file ? "ST_NFS" : "ST_UNSPECIFIED", R"(","spec_size":)",
                    location.spec_count, R"(,"location_specs":[)");
    for (const auto& [name, uri] : location.specs) {
      absl::StrAppend(&json, json.back() == '[' ? "" : ",", R"({"name":)", quoted(name),
                      R"(,"uri":)", quoted(uri), "}");
    }
    json += "]}";
  }
  json += "]}";
  return json;
}

}  // namespace kvactor::tair
