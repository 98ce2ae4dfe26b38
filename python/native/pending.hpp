#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <variant>

#include "python/native/values.hpp"

namespace kvactor::python {

/// What a `kvactor.Operation` holds: an operation of any kind, and the Python objects that it
/// needs. Dropping it lets the operation go on, and those objects live until it has completed.
class Pending {
 public:
  using Any = std::variant<Operation<Report>, Load, Operation<WriteSession>, Operation<Inspection>,
                           Operation<Epoch>, Operation<Flushed>>;

  /// What must live while the operation runs.
  struct Owners {
    /// The `kvactor.Cache`, which keeps its runtime alive.
    Reference cache;
    Reference arrays{};
  };

  Pending() = default;
  /// Unless the result is a report, `convert` makes the caller's value from its plain fields.
  Pending(Any operation, Owners owners, nb::handle convert) noexcept
      : operation_(std::move(operation)),
        owners_(std::move(owners)),
        convert_(nb::borrow(convert)) {}
  Pending(const Pending&) = delete;
  Pending& operator=(const Pending&) = delete;
  ~Pending();

  /// Runs signal handlers meanwhile. If one raises, it closes the operation and throws that.
  bool wait_for(Duration limit);
  /// Waits like `wait_for`, and gives the caller's value, which is the same object each time.
  nb::handle value();
  /// Requires that `value` has returned.
  [[nodiscard]] const Status& status() const { return status_; }
  [[nodiscard]] bool gives_report() const { return !convert_; }
  /// Returns None after `limit`. Requires that the operation is a load.
  nb::object wait_layer(std::uint32_t layer, Duration limit, std::optional<Stream> stream) const;
  void cancel() const;
  /// Cancels the operation unless it is complete, and waits until the buffers are free.
  void close();
  void then(nb::handle callback) const;

  /// The garbage collector must not see owners that are in use, since it would clear them.
  [[nodiscard]] std::array<PyObject*, 4> references() const;

 private:
  /// Keeps the GIL if the operation is complete, or if `limit` is zero.
  [[nodiscard]] bool completes_within(Duration limit) const;
  /// Runs signal handlers between slices of the wait.
  bool completes_in_slices(Duration limit);
  /// Requires that the operation is complete.
  [[nodiscard]] Code code() const;
  /// Takes the code with which the operation has completed.
  void release_owners(Code outcome);

  Any operation_;
  /// Null once the operation is known to be complete.
  Owners owners_;
  Reference convert_;
  /// Null until `value` has returned.
  Reference value_;
  Status status_;
};

/// Makes a `kvactor.Load` of a load, and a `kvactor.Operation` of anything else.
nb::object to_python(Pending::Any operation, Pending::Owners owners, nb::handle convert = {});

}  // namespace kvactor::python
