#include "backends/transport/ucx/parcel.hpp"

#include "backends/memory/host_copy.hpp"

namespace kvactor::backends::ucx {

Payload::Payload(const Fabric::Memory& memory) {
  const std::byte* end = nullptr;
  for (const auto span : memory) {
    if (span.empty()) continue;
    // Only contiguous memory goes by RDMA without a copy.
    if (span.data() != end) spans_.push_back({span.data(), 0});
    spans_.back().length += span.size();
    size_bytes_ += span.size();
    end = span.data() + span.size();
  }
}

void* Payload::buffer() {
  if (spans_.empty()) return nullptr;
  return is_scattered() ? spans_.data() : spans_.front().buffer;
}

ucp_request_param_t Payload::request(const Context& context, void* user_data) const {
  ucp_request_param_t request{};
  request.op_attr_mask =
      UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_MEMORY_TYPE;
  request.user_data = user_data;
  request.memory_type = UCS_MEMORY_TYPE_HOST;
  if (is_scattered()) {
    request.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
    request.datatype = ucp_dt_make_iov();
  } else if (!spans_.empty()) {
    request.memh =
        context.registration_of({static_cast<std::byte*>(spans_.front().buffer), size_bytes_});
    if (request.memh != nullptr) request.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
  }
  return request;
}

void Payload::copy_from(const void* bytes) {
  // Its checksum reads it next.
  const auto* next = static_cast<const std::byte*>(bytes);
  for (const ucp_dt_iov_t& span : spans_) {
    copy_into_cache({static_cast<std::byte*>(span.buffer), next, span.length});
    next += span.length;
  }
}

}  // namespace kvactor::backends::ucx
