#pragma once

#include <vector>

#include "actors/links/serving.hpp"

namespace kvactor::actors {

/// Answers the writes on one link. To the grantor it is one more writer that fills slots, a window
/// at a time. The other node sends all wanted bytes without a pause, and hears of each window's
/// fate as it goes.
class WriteService {
 public:
  explicit WriteService(Serving& serving) : serving_(serving) {}
  WriteService(const WriteService&) = delete;
  WriteService& operator=(const WriteService&) = delete;
  ~WriteService();

  /// Requires a valid request, and that the last one is over.
  void begin(messages::CachePointer cache, pb::Write request, core::Time deadline);
  /// The connection has received the window.
  void filled();
  void fail(const Status& why);

  [[nodiscard]] bool is_over() const { return !cache_; }

 private:
  template <class Request>
  [[nodiscard]] Request make_request() const;
  template <class Request>
  void ask_grantor(Request request);
  void granted(pb::Granted& answer);
  void end(pb::Granted last);
  void return_slots() const;

  Serving& serving_;
  /// Null between writes.
  messages::CachePointer cache_;
  /// The writer's, with its node as the sender.
  pb::Context context_;
  core::Time deadline_;
  std::uint64_t write_ = 0;
  /// Whether the writer has been told which items to send.
  bool has_invited_ = false;
  /// Those that have no slots yet.
  std::vector<core::Item> unwritten_;
  core::link::PayloadPointer window_;
  core::LeaseId lease_ = 0;
};

}  // namespace kvactor::actors
