#pragma once

#include <string>
#include <vector>

#include "cli/http/meta_service.pb.h"
#include "kv_cache_manager/client/include/common.h"
#include "tair/instance.hpp"
#include "tair/locator.hpp"

// Between Tair's JSON, its messages, and the types of `tair/`.

namespace kvactor::cli::http {

/// It fails at once for nesting or a number of strings that no request needs.
bool from_json(const std::string& json, google::protobuf::Message& message);
std::string to_json(const google::protobuf::Message& message);

wire::ErrorCode to_wire(const Status& status);

kv_cache_manager::BlockMask from_wire(const wire::BlockMask& mask);
wire::BlockMask to_wire(const kv_cache_manager::BlockMask& mask);

tair::pb::Registration from_wire(const wire::RegisterInstanceRequest& request);
wire::GetInstanceInfoResponse::InstanceInfo to_wire(const tair::pb::Registration& registration);

google::protobuf::RepeatedPtrField<wire::CacheLocation> to_wire(std::vector<tair::Located> all);

}  // namespace kvactor::cli::http
