#pragma once

#include <string>
#include <vector>

#include "kv_cache_manager/client/include/common.h"
#include "tair/model/instance.hpp"
#include "tair/model/locator.hpp"
#include "tair/serve/meta_service.pb.h"

// Between Tair's JSON, its messages, and the types of `tair/`.

namespace kvactor::tair {

/// It fails at once for nesting or a number of values that no request needs.
bool from_json(const std::string& json, google::protobuf::Message& message);
std::string to_json(const google::protobuf::Message& message);

kv_cache_manager::BlockMask from_wire(const wire::BlockMask& mask);
wire::BlockMask to_wire(const kv_cache_manager::BlockMask& mask);

pb::Registration from_wire(const wire::RegisterInstanceRequest& request);
wire::GetInstanceInfoResponse::InstanceInfo to_wire(const pb::Registration& registration);

/// Adds `locations` to a printed response. Protobuf's printer takes nine times the size of its
/// text.
std::string with_locations(std::string json, const std::vector<BlockLocation>& locations);

}  // namespace kvactor::tair
