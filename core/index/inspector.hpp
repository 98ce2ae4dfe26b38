#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "core/cluster/chosen_holders.hpp"
#include "core/model/selection.hpp"
#include "core/shared_index/view.hpp"
#include "kvactor/report.hpp"

namespace kvactor::core {

/// Puts an `Inspection` together from what the shared indexes and the directories say of each item.
class Inspector {
 public:
  /// `selection` must outlive this object. `node` is the one that inspects.
  Inspector(const Selection& selection, cluster::NodeId node, bool has_disk)
      : selection_(selection), node_(node), has_disk_(has_disk) {}

  /// Records the items that the view lists, and returns the others.
  std::vector<Item> record_listed(std::span<const Item> items, const shared_index::View& view);

  /// Records a directory's answer: `ok`, `being_written` or `miss` for each item. A stored item
  /// without a holder is this node's. The view must be newer than the answer, and overrules it
  /// where the holder's own index no longer lists the item.
  void record_answer(std::span<const Item> items, std::span<const Code> codes,
                     const cluster::ChosenHolders& holders, std::string_view in_store,
                     const shared_index::View& view);

  /// The items that were never recorded are absent.
  Inspection take();

 private:
  void record(const Item& item, PartState state, Tier tier);
  /// Makes room for the rows of so many blocks.
  void extend(std::size_t blocks);

  const Selection& selection_;
  const cluster::NodeId node_;
  const bool has_disk_;
  Inspection found_;
};

}  // namespace kvactor::core
