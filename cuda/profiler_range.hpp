#pragma once

// A minimal installation of the toolkit lacks NVTX.
#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#endif

namespace kvactor::cuda {

/// An NVTX range on this thread. A profiler shows the GPU work that is queued within the range
/// under its label. Without a profiler it costs one branch.
class ProfilerRange {
 public:
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;

#ifdef NVTX_VERSION
  explicit ProfilerRange(const char* label) {
    nvtxRangePushA(label);
  }
  ~ProfilerRange() {
    nvtxRangePop();
  }
#else
  explicit ProfilerRange(const char* /*label*/) {}
#endif
};

}  // namespace kvactor::cuda
