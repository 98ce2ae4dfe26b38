#pragma once

#include <cstdint>

namespace kvactor::tair {

/// What the manager knows of a key. Arrays of it are sent as raw bytes.
struct KeyStatus {
  enum class State : std::uint16_t {
    /// The manager has no entry. If the cache has the whole block anyway, it is from before a
    /// restart, and is a hit.
    unknown,
    /// Its write has failed, or it was removed. What a late writer leaves in the cache is no hit.
    voided,
    writing,
    /// The write is finished, but nobody has seen its data in the cache yet. It is a hit. Every
    /// file stays in this state.
    unconfirmed,
    /// The write is finished, and its data was seen. It is a hit for as long as the cache has it.
    confirmed,
  };

  State state = State::unknown;
  /// 0 for every spec, or else the index of a group plus one.
  std::uint16_t group = 0;
  /// Sets this write's URIs apart from an earlier one's. Files always have one. A block in the
  /// cache has one only after a voided write, so that as a rule its URI is the same under every
  /// leader.
  std::uint32_t variant = 0;

  [[nodiscard]] bool is_serving() const {
    return state == State::unconfirmed || state == State::confirmed;
  }
};

/// What a writer asks for one key.
struct WriteIntent {
  /// Stands for a group that is not registered. Tair accepts that for a key that it knows already.
  static constexpr std::uint16_t no_such_group = UINT16_MAX;

  std::uint16_t group = 0;
  /// Whether the key is confirmed, but the cache no longer has it.
  std::uint16_t is_lost = 0;
};

}  // namespace kvactor::tair
