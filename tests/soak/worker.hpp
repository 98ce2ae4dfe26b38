#pragma once

#include <array>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "tests/soak/call.hpp"

namespace kvactor::soak {

/// One thread's load: every call of a cache, in every style, at the settings' rate.
class Worker {
 public:
  Worker(Engine& engine, Pulse& pulse, std::uint64_t seed);

  /// Until the engine is stopping.
  void run();
  /// After the runtime's shutdown: every call has completed, and no buffer was touched since.
  void check_end();

  /// Each says whether it succeeded for all blocks.
  bool save_probe(std::uint64_t number);
  /// Gives the number of blocks that were loaded.
  std::size_t load_probe(std::uint64_t number);
  /// How the last of those two calls has ended.
  [[nodiscard]] const Status& last_status() const { return last_status_; }
  void reset_caches();

 private:
  struct Session {
    WriteSession handle;
    Chain chain;
  };

  void play_round();
  void match(const Chain& chain);
  void load(const Chain& chain);
  void save(const Chain& chain);
  void begin_session(const Chain& chain);
  void end_session();
  void join(const Invitation& invitation);
  void write(const Session& session);
  void remove_for_good();
  void copy_into_trap();
  [[nodiscard]] bool is_neighbour_held() const;
  void turn_pool_over();
  /// Saves or loads all of a chain, and gives the number of blocks for which that succeeded.
  std::size_t copy_whole(OperationKind kind, const Chain& chain, Duration timeout,
                         bool lays_trap = false);

  Options draw_options();
  Buffer& next_buffer(std::size_t model);
  std::shared_ptr<Call> begin(OperationKind kind, std::size_t keys, const Options& options,
                              Buffer* buffer = nullptr);
  void count(Style style);
  /// In a style that it draws.
  template <class T>
  void follow(std::shared_ptr<Call> call, Operation<T> operation);
  template <class T>
  Result<T> wait(const std::shared_ptr<Call>& call, const Operation<T>& operation);

  Engine& engine_;
  Pulse& pulse_;
  Random random_;
  /// Two for each model. They take turns, so that each lies poisoned for a while.
  std::deque<Buffer> buffers_;
  std::array<std::size_t, models.size()> turns_{};
  std::optional<Session> session_;
  /// The last chains that it saved while a neighbour's copy was held. They may have got that
  /// copy's slots, so it loads them after the thaw.
  std::deque<Chain> successors_;
  std::atomic<int> open_calls_ = 0;
  Status last_status_;
};

}  // namespace kvactor::soak
