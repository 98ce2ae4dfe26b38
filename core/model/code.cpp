#include "kvactor/result.hpp"

namespace kvactor {

std::string_view to_string(Code code) noexcept {
  switch (code) {
    case Code::ok:
      return "ok";
    case Code::invalid_argument:
      return "invalid_argument";
    case Code::invalid_config:
      return "invalid_config";
    case Code::already_configured:
      return "already_configured";
    case Code::kind_not_found:
      return "kind_not_found";
    case Code::overloaded:
      return "overloaded";
    case Code::internal_error:
      return "internal_error";
    case Code::sdk_timeout:
      return "sdk_timeout";
    case Code::no_space:
      return "no_space";
    case Code::invalid_address:
      return "invalid_address";
    case Code::invalid_buffers:
      return "invalid_buffers";
    case Code::unsupported_memory_type:
      return "unsupported_memory_type";
    case Code::file_io_error:
      return "file_io_error";
    case Code::cuda_memcpy_error:
      return "cuda_memcpy_error";
    case Code::cuda_stream_create_error:
      return "cuda_stream_create_error";
    case Code::cuda_stream_synchronize_error:
      return "cuda_stream_synchronize_error";
    case Code::cuda_stream_destroy_error:
      return "cuda_stream_destroy_error";
    case Code::cuda_host_register_error:
      return "cuda_host_register_error";
    case Code::miss:
      return "miss";
    case Code::cancelled:
      return "cancelled";
    case Code::shut_down:
      return "shut_down";
    case Code::skipped:
      return "skipped";
    case Code::already_stored:
      return "already_stored";
    case Code::being_written:
      return "being_written";
    case Code::session_ended:
      return "session_ended";
    case Code::voided:
      return "voided";
    case Code::not_written:
      return "not_written";
    case Code::out_of_resources:
      return "out_of_resources";
    case Code::buffers_not_released:
      return "buffers_not_released";
    case Code::checksum_mismatch:
      return "checksum_mismatch";
    case Code::unreachable:
      return "unreachable";
    case Code::not_leader:
      return "not_leader";
    case Code::bad_credential:
      return "bad_credential";
    case Code::incompatible:
      return "incompatible";
    case Code::incomplete:
      return "incomplete";
  }
  return "unknown";
}

}  // namespace kvactor
