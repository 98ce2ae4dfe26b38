#include "actors/transfer/direct_transfer.hpp"

#include <algorithm>

namespace kvactor::actors {

void DirectTransfer::run_batch() {
  if (!route().direct || order_.gpu_streams.size() != 1 || !order_.gpu_streams.front()) {
    run_batch_through_pool();
    return;
  }
  ask<core::Located>(route().storage,
                     messages::Locate{request_context(), route().cache, order_.epoch, unsettled_},
                     [this](core::Located& located) {
                       if (stopped_by(Code::ok)) return;
                       defer(located.items);
                       if (!deferred_.empty()) load_.emplace(*route().direct, std::move(located));
                       id_ = order_.client->fresh_id();
                       unsettled_.empty() ? ended_through_pool() : run_batch_through_pool();
                     });
}

void DirectTransfer::defer(std::span<const core::Item> direct) {
  deferred_.assign(direct.begin(), direct.end());
  std::erase_if(unsettled_, [&](const core::Item& item) {
    return std::ranges::binary_search(direct, item.block, {}, &core::Item::block);
  });
}

void DirectTransfer::ended_through_pool() {
  if (deferred_.empty()) {
    end_batch();
  } else if (!stopped_by(Code::ok)) {
    unsettled_ = std::exchange(deferred_, {});
    advance();
  }
}

void DirectTransfer::advance() {
  while (std::optional<core::DirectLoad::Window> window = load_->next_window()) {
    if (!queue_) queue_ = route().direct_queue(order_.buffers->devices().front().index);
    const std::size_t first = window->first;
    ask<messages::Staged>(
        queue_,
        messages::Stage{{id_, first}, order_.deadline, std::move(window->parts), order_.keep_alive},
        [this, first](messages::Staged& staged) {
          if (stopped_by(Code::ok)) return;
          load_->window_read(first, staged.read, std::move(staged.staging));
          advance();
        });
  }
  if (std::optional<core::DirectLoad::Scatter> scatter = load_->next_scatter()) {
    copy(scatter->grant, std::nullopt, std::move(scatter->staging));
  } else if (load_->is_done() && confirming_ == 0) {
    load_.reset();
    leave_to_pool();
  }
}

void DirectTransfer::copied(const core::Grant& grant) {
  if (is_borrowing()) {
    borrow_next();
    return;
  }
  if (!load_ || !deferred_.empty()) {
    copied_from_pool(grant);
    return;
  }
  load_->scatter_ended();
  confirm(load_->take_loaded());
  advance();
}

/// A block counts as loaded only if it is still the cache's once it has been copied.
void DirectTransfer::confirm(core::DirectLoad::Loaded loaded) {
  if (loaded.items.empty()) return;
  ++confirming_;
  route().counters->disk_read_bytes.add(loaded.size_bytes);
  route().counters->gds_read_bytes.add(loaded.size_bytes);
  ask(route().storage, messages::Confirm{request_context(), route().cache, std::move(loaded.parts)},
      [this, items = std::move(loaded.items)](pb::Outcome& confirmed) {
        if (const Status status = messages::status_of(confirmed); !status) {
          finish(status.code());
          return;
        }
        settle(items, messages::codes_of(confirmed));
        --confirming_;
        advance();
      });
}

void DirectTransfer::settle(std::span<const core::Item> items, std::span<const Code> codes) {
  std::vector<std::uint32_t> settled;
  std::uint64_t hits = 0;
  for (std::size_t first = 0, end = 0; first < items.size(); first = end) {
    end = core::block_end(items, first);
    const auto block = codes.subspan(first, end - first);
    const bool is_voided = std::ranges::count(block, Code::voided) != 0;
    if (!is_voided && std::ranges::count(block, Code::miss) != 0) continue;
    tally_.record(items[first].block, is_voided ? Code::voided : Code::ok);
    settled.push_back(items[first].block);
    hits += is_voided ? 0 : 1;
  }
  route().counters->disk_hits.add(hits);
  std::erase_if(unsettled_, [&](const core::Item& item) {
    return std::ranges::binary_search(settled, item.block);
  });
}

void DirectTransfer::leave_to_pool() {
  if (unsettled_.empty()) {
    end_batch();
  } else if (!stopped_by(Code::ok)) {
    run_batch_through_pool();
  }
}

void DirectTransfer::ending() {
  PeerTransfer::ending();
  if (load_ && queue_) caf::anon_send(queue_, messages::Withdraw{id_});
  load_.reset();
  queue_ = nullptr;
}

}  // namespace kvactor::actors
