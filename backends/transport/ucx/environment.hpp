#pragma once

#include <string_view>
#include <vector>

#include "backends/process/fork.hpp"

namespace kvactor::backends::ucx {

/// Gives the process a changed copy of its environment, for a moment in which UCX reads it. No
/// variable is set or unset, so the host's children and any UCX that loads later see none of ours.
class TemporaryEnvironment {
 public:
  /// Leaves out the variables whose names begin with `hidden`, unless that is empty. Adds each
  /// "NAME=value" of `defaults` that the host has not set, and keeps pointers to those texts.
  TemporaryEnvironment(const ForkGuard& guard, std::string_view hidden,
                       const std::vector<const char*>& defaults);
  TemporaryEnvironment(const TemporaryEnvironment&) = delete;
  TemporaryEnvironment& operator=(const TemporaryEnvironment&) = delete;
  ~TemporaryEnvironment();

 private:
  char** hosts_;
  char** copy_ = nullptr;
};

}  // namespace kvactor::backends::ucx
