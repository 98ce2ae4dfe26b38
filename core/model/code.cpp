#include "kvactor/result.hpp"

namespace kvactor {

// A switch and not a table, so that the compiler warns of a code that is missing.
#define KVACTOR_NAME_CASE(name) \
  case Code::name:              \
    return #name

std::string_view to_string(Code code) noexcept {
  switch (code) {
    KVACTOR_NAME_CASE(ok);
    KVACTOR_NAME_CASE(invalid_argument);
    KVACTOR_NAME_CASE(invalid_config);
    KVACTOR_NAME_CASE(already_configured);
    KVACTOR_NAME_CASE(kind_not_found);
    KVACTOR_NAME_CASE(overloaded);
    KVACTOR_NAME_CASE(internal_error);
    KVACTOR_NAME_CASE(sdk_timeout);
    KVACTOR_NAME_CASE(no_space);
    KVACTOR_NAME_CASE(invalid_address);
    KVACTOR_NAME_CASE(invalid_buffers);
    KVACTOR_NAME_CASE(unsupported_memory_type);
    KVACTOR_NAME_CASE(file_io_error);
    KVACTOR_NAME_CASE(cuda_memcpy_error);
    KVACTOR_NAME_CASE(cuda_stream_create_error);
    KVACTOR_NAME_CASE(cuda_stream_synchronize_error);
    KVACTOR_NAME_CASE(cuda_stream_destroy_error);
    KVACTOR_NAME_CASE(cuda_host_register_error);
    KVACTOR_NAME_CASE(miss);
    KVACTOR_NAME_CASE(cancelled);
    KVACTOR_NAME_CASE(shut_down);
    KVACTOR_NAME_CASE(skipped);
    KVACTOR_NAME_CASE(already_stored);
    KVACTOR_NAME_CASE(being_written);
    KVACTOR_NAME_CASE(session_ended);
    KVACTOR_NAME_CASE(voided);
    KVACTOR_NAME_CASE(not_written);
    KVACTOR_NAME_CASE(out_of_resources);
    KVACTOR_NAME_CASE(buffers_not_released);
    KVACTOR_NAME_CASE(checksum_mismatch);
    KVACTOR_NAME_CASE(unreachable);
    KVACTOR_NAME_CASE(not_leader);
    KVACTOR_NAME_CASE(bad_credential);
    KVACTOR_NAME_CASE(incompatible);
    KVACTOR_NAME_CASE(incomplete);
  }
  return "unknown";
}

#undef KVACTOR_NAME_CASE

}  // namespace kvactor
