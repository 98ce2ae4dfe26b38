#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>

namespace kvactor::core {

/// Counts what is in use of one of the `Budget`'s limits, in total and for each holder, such as a
/// write session or another node. One actor uses it, and it must outlive its reservations.
class Share {
 public:
  /// 0 means that the bytes count only towards the total.
  using Holder = std::uint64_t;

  /// Bytes of a share, which return to it when the reservation is destroyed.
  class Reservation {
   public:
    Reservation() = default;
    Reservation(Reservation&& other) noexcept
        : share_(std::exchange(other.share_, nullptr)),
          holder_(other.holder_),
          size_bytes_(std::exchange(other.size_bytes_, 0)) {}
    Reservation& operator=(Reservation other) noexcept {
      std::swap(share_, other.share_);
      std::swap(holder_, other.holder_);
      std::swap(size_bytes_, other.size_bytes_);
      return *this;
    }
    ~Reservation() {
      if (share_ == nullptr) return;
      shrink(size_bytes_);
      --share_->reservations_;
    }

    [[nodiscard]] std::uint64_t size_bytes() const { return size_bytes_; }

    /// These two require a reservation that came from `reserve`.
    void grow(std::uint64_t size_bytes) {
      if (holder_ != 0) share_->by_holder_[holder_] += size_bytes;
      share_->used_bytes_ += size_bytes;
      size_bytes_ += size_bytes;
    }
    void shrink(std::uint64_t size_bytes) {
      const auto held = share_->by_holder_.find(holder_);
      if (held != share_->by_holder_.end() && (held->second -= size_bytes) == 0) {
        share_->by_holder_.erase(held);
      }
      share_->used_bytes_ -= size_bytes;
      size_bytes_ -= size_bytes;
    }

   private:
    friend Share;
    Reservation(Share& share, Holder holder) : share_(&share), holder_(holder) {
      ++share.reservations_;
    }

    Share* share_ = nullptr;
    Holder holder_ = 0;
    std::uint64_t size_bytes_ = 0;
  };

  explicit Share(std::uint64_t limit_bytes, std::uint64_t holder_limit_bytes = UINT64_MAX)
      : limit_bytes_(limit_bytes), holder_limit_bytes_(holder_limit_bytes) {}
  Share(const Share&) = delete;
  Share& operator=(const Share&) = delete;

  [[nodiscard]] std::uint64_t limit_bytes() const { return limit_bytes_; }
  [[nodiscard]] std::uint64_t used_bytes() const { return used_bytes_; }
  [[nodiscard]] std::uint64_t used_by(Holder holder) const {
    const auto held = by_holder_.find(holder);
    return held == by_holder_.end() ? 0 : held->second;
  }
  [[nodiscard]] std::size_t reservations() const { return reservations_; }
  [[nodiscard]] bool is_full() const { return used_bytes_ >= limit_bytes_; }

  /// Whether the bytes fit within both limits. A limit of which nothing is in use admits any size.
  [[nodiscard]] bool has_room(std::uint64_t size_bytes, Holder holder = 0) const {
    const std::uint64_t own_bytes = used_by(holder);
    return (own_bytes == 0 || own_bytes + size_bytes <= holder_limit_bytes_) &&
           (used_bytes_ == 0 || used_bytes_ + size_bytes <= limit_bytes_);
  }

  /// Always succeeds. The caller has decided by `has_room` or `is_full`.
  [[nodiscard]] Reservation reserve(std::uint64_t size_bytes, Holder holder = 0) {
    Reservation reservation(*this, holder);
    reservation.grow(size_bytes);
    return reservation;
  }

 private:
  std::uint64_t limit_bytes_;
  std::uint64_t holder_limit_bytes_;
  std::uint64_t used_bytes_ = 0;
  std::size_t reservations_ = 0;
  std::map<Holder, std::uint64_t> by_holder_;
};

}  // namespace kvactor::core
