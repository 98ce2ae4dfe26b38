#pragma once

#include <cstdint>
#include <string>

#include "tair/model/manager.pb.h"

namespace kvactor::test {

/// The specs `tp0` and `tp1`, and the group `first`, which has only `tp0`.
inline tair::pb::Registration registration_of(const std::string& id, std::int64_t spec_bytes) {
  tair::pb::Registration registration;
  registration.set_instance_group("default");
  registration.set_instance_id(id);
  registration.set_block_tokens(4);
  registration.mutable_deployment()->set_model_name("toy");
  registration.mutable_deployment()->set_dtype("bf16");
  for (const char* name : {"tp0", "tp1"}) {
    auto& spec = *registration.add_specs();
    spec.set_name(name);
    spec.set_size_bytes(spec_bytes);
  }
  auto& group = *registration.add_groups();
  group.set_name("first");
  group.add_specs("tp0");
  return registration;
}

}  // namespace kvactor::test
