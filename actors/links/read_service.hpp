#pragma once

#include <deque>
#include <optional>

#include "actors/links/serving.hpp"

namespace kvactor::actors {

/// Answers the reads on one link. It borrows a window of blocks at a time from the lender, and
/// sends it while the next is being prepared.
///
/// It must be destroyed after the link's stream, which may still be reading those blocks.
class ReadService {
 public:
  explicit ReadService(Serving& serving) : serving_(serving) {}
  ReadService(const ReadService&) = delete;
  ReadService& operator=(const ReadService&) = delete;
  ~ReadService();

  /// Requires a valid request, and that the last one is over.
  void begin(messages::CachePointer cache, pb::Read request, core::Time deadline);
  /// Returns false if no window was waiting for one.
  bool take_receipt();
  /// Ends the read, unless all its windows are on their way.
  void fail(const Status& why);

  [[nodiscard]] bool is_over() const { return !cache_; }
  [[nodiscard]] bool holds_blocks() const { return !windows_.empty(); }

 private:
  struct Window {
    std::uint64_t loan = 0;
    core::link::PayloadPointer payload;
    bool is_sent = false;
  };

  void borrow();
  [[nodiscard]] bool can_finish_in_time(std::uint64_t size_bytes) const;
  void send(Window window, pb::Lent& lent);
  void sent(std::uint64_t loan);
  void end_loan(std::uint64_t loan, core::link::PayloadPointer payload) const;

  Serving& serving_;
  const core::cluster::NodeId reader_ = serving_.connection.stream().peer();
  /// Null between reads.
  messages::CachePointer cache_;
  pb::Read request_;
  core::Time deadline_;
  core::Time store_deadline_;
  std::size_t next_item_ = 0;
  /// The loan that has been asked for, or 0.
  std::uint64_t asked_loan_ = 0;
  /// Those whose blocks are still needed, oldest first.
  std::deque<Window> windows_;

  /// When this read's first window was sent, and what has been sent since.
  std::optional<core::Time> first_sent_at_;
  core::Time last_sent_at_;
  std::uint64_t paced_bytes_ = 0;
};

}  // namespace kvactor::actors
