#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "core/devices/host.hpp"

namespace kvactor::backends {

enum class CopyMethod : std::uint8_t { portable, sse2_streaming, avx2_prefetching, avx2_streaming };

/// The methods that this processor can run, the fastest last.
std::vector<CopyMethod> available_copy_methods();

std::shared_ptr<core::Copier> make_host_copier(CopyMethod method = available_copy_methods().back());

/// Copies without streaming stores, for bytes that are about to be read again.
void copy_into_cache(const core::Run& run);

}  // namespace kvactor::backends
