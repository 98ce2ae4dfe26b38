#include <algorithm>

#include "actors/sources/gds/direct.hpp"
#include "actors/transfer/transfer.hpp"
#include "core/gds/direct_load.hpp"

namespace kvactor::actors {
namespace {

/// Reads the blocks that only the disk has into a GPU's staging, and offers them from there. It
/// fails no block: whatever does not get through is left to the disk source.
///
/// It hands all those blocks on together, at its end. Otherwise the load would have two fetches,
/// and the second could read ahead into the room that the first is waiting for.
class GdsSource final : public core::Source {
 public:
  GdsSource(Transfer& transfer, core::Assignment& assignment, const Gds& gds)
      : transfer_(transfer), assignment_(assignment), gds_(gds), id_(transfer.fresh_id()) {
    const Route& route = transfer_.route();
    transfer_.ask(route.storage,
                  messages::Locate{transfer_.request_context(), route.cache,
                                   transfer_.request().epoch, assignment_.items()},
                  [this](core::Located& located) {
                    load_.emplace(gds_.settings, std::move(located));
                    if (is_started_ || load_->is_done()) advance();
                  });
  }
  ~GdsSource() override {
    if (queue_ && !load_->is_done()) {
      send_from_destructor([this] { tell(queue_, messages::Withdraw{id_}); });
    }
  }

  void start() override {
    is_started_ = true;
    if (load_) advance();
  }

  void copied(core::Piece /*piece*/) override {
    load_->scatter_ended();
    confirm(load_->take_loaded());
    advance();
  }

  [[nodiscard]] core::Counter* hits() const override {
    return &transfer_.route().counters->disk_hits;
  }

 private:
  void advance() {
    while (std::optional<core::DirectLoad::Window> window = load_->next_window()) {
      read(std::move(*window));
    }
    if (std::optional<core::DirectLoad::Scatter> scatter = load_->next_scatter()) {
      assignment_.offer(
          {std::move(scatter->grant), core::lease_owning(std::move(scatter->staging))});
    } else if (load_->is_done() && confirming_ == 0) {
      assignment_.done();
    }
  }

  void read(core::DirectLoad::Window window) {
    const TransferRequest& request = transfer_.request();
    if (!queue_) queue_ = gds_.queue_of(request.buffers->devices().front().index);
    transfer_.ask(
        queue_,
        messages::Stage{
            {id_, window.first}, request.deadline, std::move(window.parts), request.keep_alive},
        [this, first = window.first](messages::Staged& staged) {
          load_->window_read(first, staged, std::move(staged.staging));
          advance();
        });
  }

  /// Nothing is pinned for a direct read. So a block counts as loaded only if its records are still
  /// the cache's once it has been copied.
  void confirm(core::DirectLoad::Loaded loaded) {
    if (loaded.items.empty()) return;
    ++confirming_;
    const Route& route = transfer_.route();
    route.counters->disk_read_bytes.add(loaded.size_bytes);
    route.counters->gds_read_bytes.add(loaded.size_bytes);
    transfer_.ask(
        route.storage,
        messages::Confirm{transfer_.request_context(), route.cache, std::move(loaded.parts)},
        [this, items = std::move(loaded.items)](pb::Codes& confirmed) {
          const Code code = messages::status_of(confirmed).code();
          if (code != Code::ok) return assignment_.fail(code);
          settle(items, messages::codes_of(confirmed));
          --confirming_;
          advance();
        });
  }

  /// A `miss` means that the part has moved, so its block stays open for the disk source.
  void settle(std::span<const core::Item> items, std::span<const Code> codes) {
    for (std::size_t first = 0, end = 0; first < items.size(); first = end) {
      end = core::block_end(items, first);
      const auto block = codes.subspan(first, end - first);
      if (std::ranges::count(block, Code::voided) != 0) {
        assignment_.settle_all(items.subspan(first, end - first), Code::voided);
      } else if (std::ranges::count(block, Code::miss) == 0) {
        assignment_.settle(items.subspan(first, end - first), block);
      }
    }
  }

  Transfer& transfer_;
  core::Assignment& assignment_;
  const Gds& gds_;
  /// Names this source's windows in the GPU's queue.
  const std::uint64_t id_;
  /// Set once storage has said where the blocks lie.
  std::optional<core::DirectLoad> load_;
  messages::DirectQueueActor queue_;
  std::size_t confirming_ = 0;
  bool is_started_ = false;
};

}  // namespace

MakeProvider gds_source(Gds gds) {
  return [gds = std::move(gds)](Transfer& transfer,
                                core::Assignment& assignment) -> std::unique_ptr<core::Source> {
    const auto& streams = transfer.request().gpu_streams;
    const bool is_for_one_gpu = streams.size() == 1 && streams.front();
    return is_for_one_gpu ? std::make_unique<GdsSource>(transfer, assignment, gds) : nullptr;
  };
}

}  // namespace kvactor::actors
