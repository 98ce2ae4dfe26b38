#include "core/gds/direct_load.hpp"

#include <algorithm>
#include <span>
#include <utility>

namespace kvactor::core {
namespace {

/// A smaller window would spend more on its messages and kernels than a second reader gains.
constexpr std::uint64_t least_window_bytes = 1_MiB;

}  // namespace

DirectLoad::DirectLoad(const DirectSettings& settings, Located located)
    : max_windows_(2 * std::size_t{settings.readers}) {
  auto& [items, parts] = located;
  const auto fits = [&](const FilePart& part) {
    return part.descriptor.size_bytes >= page_bytes && part.offset % page_bytes == 0 &&
           part.staged_bytes() <= settings.staging_bytes;
  };
  std::uint64_t total_bytes = 0;
  for (std::size_t first = 0, end = 0; first < items.size(); first = end) {
    end = block_end(items, first);
    if (!std::ranges::all_of(std::span(parts).subspan(first, end - first), fits)) continue;
    for (std::size_t i = first; i < end; ++i) {
      total_bytes += parts[i].staged_bytes();
      items_.push_back(items[i]);
      parts_.push_back(std::move(parts[i]));
    }
  }
  steps_.resize(items_.size(), Step::unchecked);
  // Staging holds two windows for each reader, and even a short load is shared between them.
  window_bytes_ = std::min(settings.staging_bytes / max_windows_,
                           std::max(total_bytes / max_windows_, least_window_bytes));
}

std::optional<DirectLoad::Window> DirectLoad::next_window() {
  if (next_ == parts_.size() || windows_out_ == max_windows_) return std::nullopt;
  Window window{next_, {}};
  std::uint64_t size_bytes = 0;
  do {
    size_bytes += parts_[next_].staged_bytes();
    // Its numbers stay behind.
    window.parts.push_back(std::move(parts_[next_++]));
  } while (next_ < parts_.size() && size_bytes + parts_[next_].staged_bytes() <= window_bytes_);
  ++windows_out_;
  return window;
}

void DirectLoad::window_read(std::size_t first, const Staged& staged,
                             std::shared_ptr<void> staging) {
  if (staged.code != Code::ok) next_ = parts_.size();
  Grant& grant = ready_.grant;
  const std::size_t before = grant.items.size();
  for (std::size_t i = 0; i < staged.parts.size(); ++i) {
    if (staged.parts[i] == nullptr) continue;
    steps_[first + i] = Step::checked;
    grant.items.push_back(items_[first + i]);
    grant.places.push_back({grant.extents.size(),
                            static_cast<std::uint32_t>(parts_[first + i].descriptor.size_bytes)});
    grant.extents.push_back(staged.parts[i]);
  }
  if (grant.items.size() == before) {
    --windows_out_;
  } else {
    ready_.staging.push_back(std::move(staging));
  }
}

std::optional<DirectLoad::Scatter> DirectLoad::next_scatter() {
  if (windows_scattering_ != 0 || ready_.staging.empty()) return std::nullopt;
  windows_scattering_ = ready_.staging.size();
  std::ranges::replace(steps_, Step::checked, Step::scattering);
  return std::exchange(ready_, {});
}

void DirectLoad::scatter_ended() {
  windows_out_ -= std::exchange(windows_scattering_, 0);
  std::ranges::replace(steps_, Step::scattering, Step::scattered);
}

DirectLoad::Loaded DirectLoad::take_loaded() {
  Loaded whole;
  for (std::size_t first = 0, end = 0; first < items_.size(); first = end) {
    end = block_end(items_, first);
    std::size_t at = first;
    while (at < end && steps_[at] == Step::scattered) ++at;
    if (at != end) continue;
    for (at = first; at < end; ++at) {
      steps_[at] = Step::taken;
      whole.items.push_back(items_[at]);
      whole.parts.push_back(
          {{items_[at].key, parts_[at].descriptor.owner, items_[at].part}, parts_[at].record});
      whole.size_bytes += parts_[at].descriptor.size_bytes;
    }
  }
  return whole;
}

}  // namespace kvactor::core
