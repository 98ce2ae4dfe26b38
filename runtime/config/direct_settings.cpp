#include "runtime/config/direct_settings.hpp"

#include <algorithm>

#include "runtime/config/quantities.hpp"

namespace kvactor::config {
namespace {

constexpr std::uint32_t several_readers = 4;
/// Each is a thread with a CUDA stream, for each GPU.
constexpr std::uint64_t most_readers = 64;

}  // namespace

std::optional<core::DirectSettings> direct_settings(const Backends& backends) {
  const bool is_threaded = backends.enabled("GDS_MT");
  const auto parameters = backends.parameters(is_threaded ? "GDS_MT" : "GDS");
  if (!parameters) return std::nullopt;

  const auto whole_pages = [](const std::string& size) {
    return std::max<std::uint64_t>(*parse_size(size) / core::page_bytes, 1) * core::page_bytes;
  };
  core::DirectSettings settings;
  if (is_threaded) settings.readers = several_readers;
  for (const auto& [name, value] : *parameters) {
    if (name == "thread_count" || name == "threads") {
      settings.readers = static_cast<std::uint32_t>(std::min(*parse_count(value), most_readers));
    } else if (name == "buffer_size") {
      settings.staging_bytes = whole_pages(value);
    } else if (name == "max_request_size") {
      settings.request_bytes = whole_pages(value);
    }
  }
  return settings;
}

}  // namespace kvactor::config
