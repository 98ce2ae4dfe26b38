#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/disk/record.hpp"
#include "core/model/limits.hpp"
#include "core/pool/item_lists.hpp"
#include "core/store/bucket.hpp"
#include "core/store/names.hpp"

// An object of blocks is a manifest of format 2's cells, and then its parts without padding.

namespace kvactor::core::store {

inline constexpr std::size_t max_object_parts = batch_items;

/// Its offset counts from the end of the manifest.
using StoredPart = disk::PartRecord;

/// What a manifest says.
struct Object {
  ObjectName name;
  std::vector<StoredPart> parts{};

  [[nodiscard]] std::uint64_t manifest_bytes() const { return name.cells * sizeof(disk::Cell); }
};
using ObjectPointer = std::shared_ptr<const Object>;

struct Manifest {
  ObjectPointer object;
  /// Whether a record was damaged, or its part is cut off. Those are left out.
  bool is_damaged = false;
};

/// Reads the manifest of an object of this size, for a cache with these parts. It blocks.
Result<Manifest> read_manifest(Bucket& bucket, const ObjectName& name, std::uint64_t size_bytes,
                               PartBytes part_bytes, const Limit& limit);

/// The memory of one item of a grant.
std::vector<std::span<std::byte>> memory_of(const Grant& grant, std::size_t item,
                                            std::uint64_t size_bytes);
Checksums checksums_of(std::span<const std::span<std::byte>> memory);

/// Parts that have been copied out of the pool, so that a slow store holds none of its slots.
struct Chunk {
  std::shared_ptr<std::byte[]> bytes;  // NOLINT(*-avoid-c-arrays): a vector would be zeroed first
  std::uint64_t size_bytes = 0;
  /// Their offsets count from the start of the chunk.
  std::vector<StoredPart> parts{};
};

/// Copies the grant's parts, and computes the checksums that `known` lacks.
Chunk copy_out(const Grant& grant, PartBytes part_bytes, std::span<const Checksums> known,
               std::span<const Origin> origins);

/// An object that is being put together.
class Draft {
 public:
  /// `spec_text` lets whoever reads the store name the cache's model.
  Draft(const Key& identity, Position position, std::string spec_text);

  [[nodiscard]] Position position() const { return object_.name.position; }
  [[nodiscard]] std::size_t parts() const { return object_.parts.size(); }
  [[nodiscard]] std::uint64_t data_bytes() const { return data_bytes_; }
  [[nodiscard]] std::uint64_t size_bytes() const { return object_.manifest_bytes() + data_bytes_; }
  [[nodiscard]] const Object& object() const { return object_; }

  /// Adds the parts whose code is `ok`.
  void add(const Chunk& chunk, std::span<const Code> codes);
  /// Completes the name. No part may be added afterwards.
  void seal(std::uint64_t created_ms, std::uint64_t id, std::uint64_t size_limit);
  /// Makes the object, or finds that an earlier call has. It blocks.
  [[nodiscard]] Status write(Bucket& bucket, const Limit& limit) const;

 private:
  Object object_;
  std::string spec_text_;
  std::uint64_t data_bytes_ = 0;
  std::vector<std::span<const std::byte>> data_;
  std::vector<std::shared_ptr<const void>> chunks_;
};

}  // namespace kvactor::core::store
