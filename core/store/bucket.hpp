#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kvactor/result.hpp"
#include "kvactor/units.hpp"

// What the store needs from the machine. `backends/store` implements it, and tests replace it.

namespace kvactor::core::store {

/// When a call gives up, with `sdk_timeout` or `cancelled`. A file system or a lookup of a name
/// that hangs may make it overrun both.
struct Limit {
  /// For the whole call, its retries included.
  Duration timeout{};
  /// May be null. Another thread sets it, and the call then ends within a tenth of a second.
  const std::atomic<bool>* is_cancelled = nullptr;
};

struct Listed {
  /// Without its folder.
  std::string name;
  std::uint64_t size_bytes = 0;
};

/// The objects under `store.url`, in S3 or in a shared folder. An object never changes, and appears
/// whole or not at all. Folders and names consist of lower-case letters, digits, `-` and `.`.
///
/// The calls block, and any number of threads may make them at once. Each retries what may pass,
/// such as throttling. A failure is `bad_credential` if access is refused, `invalid_config` if the
/// settings cannot work, `no_space` if the store is full, and otherwise `unreachable` or
/// `file_io_error`. Its message names the cause, and never has a secret.
class Bucket {
 public:
  virtual ~Bucket() = default;

  /// Every object that lies directly in the folder, in any order. A folder without objects is
  /// empty. The list has each object that was created before the call and is not erased during it.
  virtual Result<std::vector<Listed>> list(const std::string& folder, const Limit& limit) = 0;

  /// Fills all of `memory`, in order, with the object's bytes from `offset` on. Fails with `miss`
  /// if there is no such object, and with `checksum_mismatch` if it ends too early.
  virtual Status read(const std::string& folder, const std::string& name, std::uint64_t offset,
                      std::span<const std::span<std::byte>> memory, const Limit& limit) = 0;

  /// Makes an object of these bytes, durably. Fails with `already_stored` if the name is taken, if
  /// only by an earlier try of this very call. After any other failure the object may exist too.
  virtual Status create(const std::string& folder, const std::string& name,
                        std::span<const std::span<const std::byte>> bytes, const Limit& limit) = 0;

  /// Succeeds if there is no such object afterwards.
  virtual Status erase(const std::string& folder, const std::string& name, const Limit& limit) = 0;
};

}  // namespace kvactor::core::store
