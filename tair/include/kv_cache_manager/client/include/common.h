#pragma once

// The types of Tair KVCache Manager's client, as kvactor implements it. They need only C++17.
// Callers initialise the structs as aggregates, so the order of their members never changes.

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#define KVACTOR_TAIR_API __attribute__((visibility("default")))

namespace kv_cache_manager {

enum [[nodiscard]] ClientErrorCode : int32_t{
    ER_OK = 0,
    ER_INVALID_STUB = 1,
    /// The manager could not be reached, or did not answer in time.
    ER_INVALID_GRPCSTATUS = 2,
    ER_INVALID_PARAMS = 3,
    ER_INVALID_ROLETYPE = 4,
    ER_INVALID_CLIENT_CONFIG = 5,
    ER_INVALID_STORAGE_CONFIG = 6,
    ER_INVALID_SDKWRAPPER_CONFIG = 7,
    ER_INVALID_SDKBACKEND_CONFIG = 8,
    ER_CONNECT_FAIL = 9,
    /// `queue_size` transfers are under way.
    ER_THREADPOOL_ERROR = 10,
    ER_SKIPINIT = 11,
    ER_METACLIENT_INIT_ERROR = 12,
    ER_TRANSFERCLIENT_INIT_ERROR = 13,
    ER_MANAGERCLIENT_INIT_ERROR = 14,
    /// The client's role does not have this call.
    ER_CLIENT_NOT_EXISTS = 15,
    ER_INIT_CHECK_BUFFER_ERROR = 16,

    ER_SERVICE_NO_STATUS = 50,
    ER_SERVICE_INTERNAL_ERROR = 51,
    ER_SERVICE_UNSUPPORTED = 52,
    ER_SERVICE_INVALID_ARGUMENT = 53,
    ER_SERVICE_DUPLICATE_ENTITY = 54,
    ER_SERVICE_INSTANCE_NOT_EXIST = 55,
    ER_SERVICE_NOT_LEADER = 56,

    /// The deadline passed. The buffers are free again.
    ER_SDK_TIMEOUT = 100,
    ER_GETSDK_ERROR = 101,
    ER_CREATESDK_ERROR = 102,
    ER_SDKINIT_ERROR = 103,
    ER_SDKREAD_ERROR = 104,
    ER_SDKWRITE_ERROR = 105,
    ER_SDKALLOC_ERROR = 106,
    ER_INVALID_ADDRESS = 107,
    ER_INVALID_LOCAL_BUFFERS = 108,
    ER_UNSUPPORTED_MEMORY_TYPE = 109,
    ER_UNCONSISTENT_MEMORY_TYPE = 110,
    ER_FILE_IO_ERROR = 111,
    ER_CUDAMEMCPY_ERROR = 112,
    ER_EXTRACT_SLICES_ERROR = 113,
    ER_CUDA_STREAM_CREATE_ERROR = 114,
    /// Also a GPU that has hung with a copy in flight: never reuse the buffers after it.
    ER_CUDA_STREAM_SYNCHRONIZE_ERROR = 115,
    ER_CUDA_STREAM_DESTROY_ERROR = 116,
    ER_CUDA_HOST_REGISTER_ERROR = 117,
};

enum class QueryType : int {
  QT_UNSPECIFIED = 0,
  /// A slot for each key. That of a miss has every spec, with an empty URI.
  QT_BATCH_GET = 1,
  /// The unmasked keys before the first miss.
  QT_PREFIX_MATCH = 2,
  /// A slot for each key, of which only the last `sw_size` hits in a row are filled.
  QT_REVERSE_ROLL_SW_MATCH = 3,
};

/// Where one spec (usually one rank's share) of one block is.
struct LocationSpecUnit {
  std::string spec_name;
  std::string uri;

  bool operator==(const LocationSpecUnit& other) const {
    return spec_name == other.spec_name && uri == other.uri;
  }
  bool operator!=(const LocationSpecUnit& other) const { return !(*this == other); }
};

using Location = std::vector<LocationSpecUnit>;
using Locations = std::vector<Location>;
using UriStrVec = std::vector<std::string>;

struct Metas {
  Locations locations;
  /// A JSON object for each location, with its `status` and `id`.
  std::vector<std::string> metas;
};

using BlockMaskVector = std::vector<bool>;
using BlockMaskOffset = size_t;
/// A flag for each block, or how many leading blocks are set.
using BlockMask = std::variant<BlockMaskVector, BlockMaskOffset>;

struct WriteLocation {
  std::string write_session_id;
  /// The keys that are known already. It is an offset if they are a prefix.
  BlockMask block_mask;
  /// One for each of the other keys.
  Locations locations;
};

enum class MemoryType : uint8_t { CPU = 0, GPU = 1 };

/// A run of the caller's memory, such as one layer's K or V.
struct Iov {
  MemoryType type{MemoryType::GPU};
  void* base{nullptr};
  size_t size{0};
  /// Stands for `size` bytes of the block that are not copied. So does a null `base`.
  bool ignore{false};

  void set_base_as_uint64(uint64_t address) { base = reinterpret_cast<void*>(address); }
  uint64_t base_as_uint64() const { return reinterpret_cast<uint64_t>(base); }
};

/// The iovs lie end to end from the block's start, and may add up to less than the block.
struct BlockBuffer {
  std::vector<Iov> iovs;
};
using BlockBuffers = std::vector<BlockBuffer>;

enum class RoleType : uint8_t { UNKNOWN = 0, WORKER = 1, SCHEDULER = 2, HYBRID = 3 };

/// Whether two roles overlap.
constexpr bool operator&(RoleType left, RoleType right) {
  return (static_cast<uint8_t>(left) & static_cast<uint8_t>(right)) != 0;
}

inline std::string RoleTypeToString(RoleType role) {
  if (role == RoleType::WORKER) return "worker";
  if (role == RoleType::SCHEDULER) return "scheduler";
  return role == RoleType::HYBRID ? "hybrid" : "unknown";
}

inline RoleType RoleTypeFromString(const std::string& name) {
  for (const RoleType role : {RoleType::WORKER, RoleType::SCHEDULER, RoleType::HYBRID}) {
    if (name == RoleTypeToString(role)) return role;
  }
  return RoleType::UNKNOWN;
}

/// The memory that a worker's iovs are in. It is checked, and needs no registering: no network
/// ever sees it.
struct RegistSpan {
  void* base{nullptr};
  size_t size{0};

  void set_base_as_uint64(uint64_t address) { base = reinterpret_cast<void*>(address); }
  uint64_t base_as_uint64() const { return reinterpret_cast<uint64_t>(base); }
};

struct InitParams {
  RoleType role_type{RoleType::UNKNOWN};
  RegistSpan* regist_span{nullptr};
  std::string self_location_spec_name;
  /// For a worker: what a scheduler's `GetStorageConfig` has returned.
  std::string storage_configs;
};

struct ForwardContext {
  std::map<std::string, std::string> metas;
  int32_t sw_size{-1};
};

}  // namespace kv_cache_manager
