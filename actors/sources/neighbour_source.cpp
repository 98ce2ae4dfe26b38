#include "actors/cluster/member.hpp"
#include "actors/sources/sources.hpp"
#include "actors/transfer/transfer.hpp"
#include "actors/transfer/use_reports.hpp"
#include "core/pool/item_lists.hpp"

namespace kvactor::actors {
namespace {

using core::shared_index::View;

/// Slots that nothing keeps from eviction. The view only keeps their pools mapped.
struct UnleasedSlots final : core::Lease {
  UnleasedSlots(View pools, std::span<const core::Item> items,
                std::span<const std::uint64_t> part_bytes)
      : view(std::move(pools)), located(view.locate(items, part_bytes)) {}

  [[nodiscard]] bool is_revocable() const override { return true; }
  [[nodiscard]] bool is_intact() const override { return view.is_unchanged(located); }

  const View view;
  const View::Located located;
};

/// Copies the leading blocks that neighbours have in memory without asking them, and checks their
/// versions afterwards. The holders hear of the use, so these are the last blocks that they evict.
///
/// A block that has changed all the same is left to the next source, which borrows it. That cannot
/// be done once the caller may have used some of its layers, and then it is a miss.
class NeighbourSource final : public core::Source {
 public:
  NeighbourSource(Transfer& transfer, core::Assignment& assignment)
      : transfer_(transfer), assignment_(assignment) {}

  void start() override {
    const Route& route = transfer_.route();
    slots_ = std::make_shared<UnleasedSlots>(route.view(transfer_.request().epoch, transfer_.now()),
                                             assignment_.items(), part_bytes());
    const core::Grant& grant = slots_->located.grant;
    if (grant.items.empty()) return assignment_.done();
    if (!transfer_.request().is_move) {
      report_found(route, slots_->view, core::Use::Kind::load, grant.items,
                   slots_->located.holders);
    }
    assignment_.keep_only(grant.items);
    assignment_.offer({grant, slots_, true});
  }

  void copied(core::Piece piece) override {
    const std::span<const core::Item> items = piece.grant.items;
    const bool is_intact = slots_->is_intact();
    for (std::size_t first = 0, end = 0; first < items.size(); first = end) {
      end = is_intact ? items.size() : core::block_end(items, first);
      const auto blocks = items.subspan(first, end - first);
      if (is_intact || slots_->view.is_unchanged(slots_->located, first, end)) {
        transfer_.route().counters->mapped_bytes.add(core::bytes_of(blocks, part_bytes()));
        assignment_.settle_all(blocks, Code::ok);
      } else if (!transfer_.request().owner->withhold_layers()) {
        assignment_.settle_all(blocks, Code::miss);
      }
    }
    assignment_.done();
  }

  [[nodiscard]] core::Counter* hits() const override {
    return &transfer_.route().counters->peer_hits;
  }

 private:
  [[nodiscard]] std::span<const std::uint64_t> part_bytes() const {
    return transfer_.route().cluster->cache->part_bytes;
  }

  Transfer& transfer_;
  core::Assignment& assignment_;
  std::shared_ptr<UnleasedSlots> slots_;
};

}  // namespace

std::unique_ptr<core::Source> neighbour_source(Transfer& transfer, core::Assignment& assignment) {
  const TransferRequest& request = transfer.request();
  const bool is_into_cpu = request.buffers && request.buffers->is_cpu_only();
  if (!is_into_cpu || !transfer.route().runs_short_calls) return nullptr;
  return std::make_unique<NeighbourSource>(transfer, assignment);
}

}  // namespace kvactor::actors
