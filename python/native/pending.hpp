#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "python/native/values.hpp"

namespace kvactor::python {

/// An operation of any kind, and the Python objects that it needs. Dropping it lets the operation
/// go on, and those objects then live until it has completed.
class Pending {
 public:
  using Any = std::variant<Operation<Report>, Load, Operation<WriteSession>, Operation<Inspection>,
                           Operation<Epoch>, Operation<Flushed>>;

  Pending(Any operation, Held owner) : operation_(std::move(operation)), owner_(std::move(owner)) {}
  Pending(Pending&&) noexcept = default;
  ~Pending();

  bool wait_for(Duration limit);
  /// Returns None after `limit`. Requires that the operation is a load.
  nb::object wait_layer(std::uint32_t layer, Duration limit, std::optional<Stream> stream) const;
  void cancel() const;
  void then(nb::handle callback) const;
  /// The status and the value. Requires that `wait_for` has returned true.
  [[nodiscard]] nb::tuple result() const;
  /// The owner, if the operation no longer uses it. The garbage collector must not see an owner
  /// that is in use, since it would clear it.
  [[nodiscard]] PyObject* idle_owner() const;

 private:
  void release_owner();

  Any operation_;
  /// Null once the operation is known to be complete.
  Held owner_;
};

}  // namespace kvactor::python
