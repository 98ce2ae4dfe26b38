#include "core/sessions.hpp"

#include <algorithm>
#include <utility>

#include "core/assert.hpp"
#include "core/limits.hpp"
#include "core/refusal.hpp"

namespace kvactor::core {
namespace {

std::pair<std::uint32_t, std::uint32_t> position(const Item& item) {
  return {item.block, item.part};
}

}  // namespace

Status Sessions::open(WriteId write, std::uint64_t epoch, Time expiry,
                      std::optional<std::size_t> counted_items) {
  if (counted_items) {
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
  const auto [session, is_new] = sessions_.try_emplace(write);
  KVACTOR_ASSERT(is_new);
  session->second.epoch = epoch;
  session->second.expiry = expiry;
  session->second.counted_items = counted_items;
  expiries_.add(write, expiry);
  return {};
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

std::vector<Code> Sessions::claim(Session& session, std::span<const Item> items, State mark) {
  std::vector<Code> codes;
  codes.reserve(items.size());
  auto own = session.items.begin();
  for (const Item& item : items) {
    if (own == session.items.end() || position(*own) != position(item)) {
      own = std::ranges::lower_bound(session.items, position(item), {}, position);
    }
    KVACTOR_ASSERT(own != session.items.end() && position(*own) == position(item));
    State& state = session.states[static_cast<std::size_t>(own++ - session.items.begin())];
    if (state == State::reserved) {
      codes.push_back(Code::ok);
      state = mark;
    } else {
      codes.push_back(state == State::anothers ? Code::being_written : Code::already_stored);
    }
  }
  return codes;
}

std::optional<std::vector<Code>> Sessions::claim(WriteId write, std::span<const Item> items) {
  Session* session = find(write);
  if (session == nullptr) return std::nullopt;
  return claim(*session, items, State::reserved);
}

std::optional<Sessions::Filled> Sessions::fill(WriteId write, LeaseId lease,
                                               std::span<const Item> items, bool keep) {
  Session* session = find(write);
  if (session == nullptr) return std::nullopt;
  std::vector<Code> codes = claim(*session, items, keep ? State::kept : State::published);
  Filled filled{lease, {items.begin(), items.end()}, std::move(codes)};
  if (keep) session->filled.push_back(filled);
  return filled;
}

std::optional<Sessions::Remains> Sessions::finish(WriteId write, std::size_t blocks,
                                                  const Mask& skip) {
  std::optional<Session> session = close(write);
  if (!session) return std::nullopt;
  Remains remains{write, std::move(session->filled), {}, Tally(blocks)};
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
  std::vector<WriteId> writes;
  for (const auto& [write, session] : sessions_) {
    if (session.counted_items && session.epoch < epoch) writes.push_back(write);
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

}  // namespace kvactor::core
