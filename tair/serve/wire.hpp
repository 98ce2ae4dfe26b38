#pragma once

#include <string>
#include <vector>

#include "tair/serve/meta_service.pb.h"
#include "kv_cache_manager/client/include/common.h"
#include "tair/model/instance.hpp"
#include "tair/model/locator.hpp"

// Between Tair's JSON, its messages, and the types of `tair/`.

namespace kvactor::cli::http {

/// It fails at once for nesting or a number of values that no request needs.
bool from_json(const std::string& json, google::protobuf::Message& message);
std::string to_json(const google::protobuf::Message& message);

kv_cache_manager::BlockMask from_wire(const wire::BlockMask& mask);
wire::BlockMask to_wire(const kv_cache_manager::BlockMask& mask);

tair::pb::Registration from_wire(const wire::RegisterInstanceRequest& request);
wire::GetInstanceInfoResponse::InstanceInfo to_wire(const tair::pb::Registration& registration);

/// Adds `locations` to a printed response. Protobuf's printer takes nine times the size of its
/// text.
std::string with_locations(std::string json, const std::vector<tair::Located>& locations);

}  // namespace kvactor::cli::http
