#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "core/store/bucket.hpp"
#include "core/store/names.hpp"

namespace kvactor::core::store {

/// Objects of blocks and their sizes, oldest first.
using ObjectSizes = std::map<ObjectName, std::uint64_t>;

/// Lists the objects of all caches. It blocks.
Result<ObjectSizes> list_objects(Bucket& bucket, const Limit& limit);

/// The objects that a node takes the store to have: those of its last listing, with what it has
/// written and erased since that began. Every node keeps the store within its size by this.
class Inventory {
 public:
  struct Changes {
    std::vector<ObjectName> added;
    std::vector<ObjectName> gone;
  };

  [[nodiscard]] const ObjectSizes& objects() const { return objects_; }
  [[nodiscard]] std::uint64_t size_bytes() const { return size_bytes_; }

  /// The `store.size` that the objects' writers had, or 0 if none had one. A node without that
  /// setting goes by this, or it would cut a larger store down to the default. The number is even
  /// if its writer was given it, and odd if its writer took it from here. The newest that was given
  /// counts, and otherwise the newest.
  [[nodiscard]] std::uint64_t size_limit() const { return size_limit_; }

  void begin_listing() { touched_.clear(); }
  /// Takes the listing that was begun last.
  Changes end_listing(ObjectSizes listed);

  /// This node has written or erased the object.
  void add(const ObjectName& name, std::uint64_t size_bytes);
  void erase(const ObjectName& name);

 private:
  ObjectSizes objects_;
  std::uint64_t size_bytes_ = 0;
  std::uint64_t size_limit_ = 0;
  /// The objects about which the running listing may be out of date.
  std::set<ObjectName> touched_;
};

}  // namespace kvactor::core::store
