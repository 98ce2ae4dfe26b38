#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/copy/buffer_map.hpp"
#include "core/model/selection.hpp"
#include "core/shared_index/view.hpp"

namespace kvactor::core::shared_index {

/// Loads a few parts into CPU buffers without a lease: it looks them up, copies them aside, and
/// checks that their slots have not changed. Only then does it touch the buffers, so they never
/// get the bytes of another block.
///
/// Returns the pool that each item came from. It returns nothing unless it has loaded them all.
std::optional<std::vector<View::Holder>> load_small(const View& view, const Selection& selection,
                                                    const std::vector<Item>& items,
                                                    std::shared_ptr<const BufferMap> buffers,
                                                    Copier& copier);

}  // namespace kvactor::core::shared_index
