#pragma once

#include <string>
#include <vector>

#include "kv_cache_manager/client/include/common.h"
#include "tair/model/instance.hpp"
#include "tair/model/locator.hpp"
#include "tair/serve/meta_service.pb.h"

// Conversions between Tair's JSON, the Protobuf messages that describe it, and the types of
// tair/model.

namespace kvactor::tair {

/// Returns false for bad JSON, and before parsing for more nesting or more values than any request
/// needs.
bool from_json(const std::string& json, google::protobuf::Message& message);
std::string to_json(const google::protobuf::Message& message);

kv_cache_manager::BlockMask from_wire(const wire::BlockMask& mask);
wire::BlockMask to_wire(const kv_cache_manager::BlockMask& mask);

pb::Registration from_wire(const wire::RegisterInstanceRequest& request);
wire::GetInstanceInfoResponse::InstanceInfo to_wire(const pb::Registration& registration);

/// Adds `locations` to a printed response. They bypass Protobuf's printer, which needs nine times
/// the size of its text in memory.
std::string with_locations(std::string json, const std::vector<BlockLocation>& locations);

}  // namespace kvactor::tair
