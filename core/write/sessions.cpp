#include "core/write/sessions.hpp"

#include <algorithm>
#include <utility>

#include "core/assert.hpp"
#include "core/model/limits.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::core {

Status Sessions::open(WriteId write, const Terms& terms) {
  KVACTOR_ASSERT(!sessions_.contains(write));
  if (const auto& counted_items = terms.counted_items) {
    if (counted_sessions_ >= max_sessions_) {
      return refuse(Code::overloaded, "{} write sessions are open (limits.queued_operations)",
                    counted_sessions_);
    }
    if (counted_items_ + *counted_items > max_reserved_items) {
      return refuse(Code::overloaded, "the open write sessions would pass the limit of {} parts",
                    max_reserved_items);
    }
    ++counted_sessions_;
    counted_items_ += *counted_items;
  }
  static_cast<Terms&>(sessions_[write]) = terms;
  expiries_.add(write, terms.expiry);
  return {};
}

const Sessions::Terms* Sessions::terms(WriteId write) const {
  const auto found = sessions_.find(write);
  return found == sessions_.end() ? nullptr : &found->second;
}

bool Sessions::add(WriteId write, std::span<const Item> items) {
  Session* session = find(write);
  if (session == nullptr) return false;
  session->items.insert(session->items.end(), items.begin(), items.end());
  session->states.resize(session->items.size(), State::reserved);
  return true;
}

bool Sessions::record(WriteId write, std::span<const Code> codes) {
  Session* session = find(write);
  if (session == nullptr) return false;
  std::ranges::transform(
      codes, std::span(session->states).last(codes.size()).begin(), [](Code code) {
        if (code == Code::ok) return State::reserved;
        return code == Code::already_stored ? State::stored_before : State::anothers;
      });
  return true;
}

Result<std::vector<Code>> Sessions::claim(WriteId write, std::span<const Item> items, State mark) {
  Session* session = find(write);
  if (session == nullptr) return explained(Code::session_ended);
  std::vector<State*> states;
  states.reserve(items.size());
  std::size_t own = 0;
  const auto is_own = [&](const Item& item) {
    return own < session->items.size() && position(session->items[own]) == position(item) &&
           session->items[own].key == item.key;
  };
  for (const Item& item : items) {
    if (!is_own(item)) own = index_of(session->items, item);
    if (!is_own(item)) {
      return refuse(Code::invalid_argument,
                    "block {}: the write session was begun with another key, or without this part",
                    item.block);
    }
    states.push_back(&session->states[own++]);
  }

  std::vector<Code> codes;
  codes.reserve(items.size());
  for (State* state : states) {
    if (*state == State::reserved) {
      codes.push_back(Code::ok);
      *state = mark;
    } else {
      codes.push_back(*state == State::anothers ? Code::being_written : Code::already_stored);
    }
  }
  return codes;
}

Result<std::vector<Code>> Sessions::claim(WriteId write, std::span<const Item> items) {
  return claim(write, items, State::reserved);
}

Result<Sessions::Filled> Sessions::fill(WriteId write, Filled filled, bool keep) {
  Result<std::vector<Code>> codes =
      claim(write, filled.items, keep ? State::kept : State::published);
  if (!codes) return codes.status();
  filled.codes = std::move(*codes);
  if (keep) find(write)->filled.push_back(filled);
  return filled;
}

std::optional<Sessions::Remains> Sessions::finish(WriteId write, std::size_t blocks,
                                                  const Mask& skip) {
  std::optional<Session> session = close(write);
  if (!session) return std::nullopt;
  if (!session->items.empty())
    blocks = std::max<std::size_t>(blocks, session->items.back().block + 1);
  Remains remains{write,         std::move(session->filled), {},
                  Tally(blocks), session->is_local,          session->is_copy()};
  for (Filled& filled : remains.filled) {
    for (std::size_t i = 0; i < filled.items.size(); ++i) {
      if (skip.contains(filled.items[i].block)) filled.codes[i] = Code::skipped;
    }
  }
  for (std::size_t i = 0; i < session->items.size(); ++i) {
    const Item& item = session->items[i];
    const State state = session->states[i];
    const bool skipped = skip.contains(item.block);
    if (state == State::reserved || (state == State::kept && skipped)) {
      remains.unused.push_back(item);
    }
    if (skipped) continue;
    if (state == State::reserved) remains.tally.record(item.block, Code::not_written);
    if (state == State::stored_before) remains.tally.record(item.block, Code::already_stored);
    if (state == State::anothers) remains.tally.record(item.block, Code::being_written);
  }
  return remains;
}

std::optional<Sessions::Remains> Sessions::abort(WriteId write) {
  const Session* session = find(write);
  if (session == nullptr) return std::nullopt;
  const std::size_t blocks = session->items.empty() ? 0 : session->items.back().block + 1;
  return finish(write, blocks, Mask::first(blocks));
}

std::vector<WriteId> Sessions::counted_before(std::uint64_t epoch) const {
  return those([epoch](const Terms& each) { return each.counted_items && each.epoch < epoch; });
}

std::vector<WriteId> Sessions::branches_of(cluster::NodeId root) const {
  return those(
      [root](const Terms& each) { return each.root != 0 && (root == 0 || each.root == root); });
}

std::vector<WriteId> Sessions::those(absl::FunctionRef<bool(const Terms&)> wanted) const {
  std::vector<WriteId> writes;
  for (const auto& [write, session] : sessions_) {
    if (wanted(session)) writes.push_back(write);
  }
  std::ranges::sort(writes);
  return writes;
}

Sessions::Session* Sessions::find(WriteId write) {
  const auto found = sessions_.find(write);
  return found == sessions_.end() ? nullptr : &found->second;
}

std::optional<Sessions::Session> Sessions::close(WriteId write) {
  auto node = sessions_.extract(write);
  if (!node) return std::nullopt;
  Session& session = node.mapped();
  expiries_.erase(write, session.expiry);
  if (session.counted_items) {
    --counted_sessions_;
    counted_items_ -= *session.counted_items;
  }
  return std::move(session);
}

std::vector<Item> Sessions::Remains::take_unused() {
  const auto batch = std::span(unused).last(std::min(unused.size(), batch_items));
  std::vector<Item> taken(batch.begin(), batch.end());
  unused.resize(unused.size() - taken.size());
  return taken;
}

void Sessions::Remains::committed(std::vector<Code> codes) {
  codes.resize(filled.front().items.size(), Code::internal_error);
  tally.record(filled.front().items, codes);
  filled.pop_front();
}

BranchEnd end_of_branch(const Sessions::Filled& filled) {
  BranchEnd end{std::vector<bool>(filled.items.back().block + std::size_t{1}, true), {}};
  for (std::size_t i = 0; i < filled.items.size(); ++i) {
    if (filled.codes[i] != Code::ok && filled.codes[i] != Code::voided) continue;
    end.reserved.push_back(filled.items[i]);
    end.skip[filled.items[i].block] = filled.codes[i] != Code::ok;
  }
  return end;
}

std::vector<Code> codes_after_branch(const Sessions::Filled& filled, Code status,
                                     std::span<const Code> blocks) {
  std::vector<Code> codes = filled.codes;
  for (std::size_t i = 0; i < codes.size(); ++i) {
    if (codes[i] != Code::ok) continue;
    const std::uint32_t block = filled.items[i].block;
    codes[i] = block < blocks.size() ? blocks[block] : std::max(status, Code::unreachable);
  }
  return codes;
}

Sessions::Filled voided_by(Sessions::Filled filled, std::span<const Code> checked) {
  for (std::size_t first = 0, end = 0; first < filled.items.size(); first = end) {
    end = block_end(filled.items, first);
    const auto block = std::span(filled.codes).subspan(first, end - first);
    for (std::size_t i = first; i < end; ++i) {
      if (filled.codes[i] != Code::ok || (i < checked.size() && checked[i] == Code::ok)) continue;
      std::ranges::replace(block, Code::ok, Code::voided);
    }
  }
  return filled;
}

}  // namespace kvactor::core
