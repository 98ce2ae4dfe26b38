#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "backends/transport/stream_upgrade.hpp"
#include "backends/transport/ucx/router.hpp"

namespace kvactor::backends::ucx {

/// Decides with the other end whether a new stream moves to RDMA. It runs on the router's loop.
///
/// Each end sends up to three words over TCP, and waits for the other's after each:
/// 1. The number of the connection that it would use. Both take the larger.
/// 2. That it has made its endpoint. Both then send a probe over RDMA.
/// 3. That the other's probe has arrived.
///
/// A 0 in place of any word refuses, and is that end's last. The stream then stays on TCP.
class Agreement final : public net::SocketTask, public std::enable_shared_from_this<Agreement> {
 public:
  struct Parties {
    Terms here;
    Terms there;
    std::unique_ptr<core::link::Stream> tcp;
    net::Clock::time_point deadline;
    net::StreamUpgrade::Upgraded upgraded;
  };
  /// Hears why the stream stays on TCP, or that it does not. The code is `cancelled` if this end
  /// has found nothing wrong with the path.
  using Report = std::function<void(const Status&)>;

  Agreement(std::shared_ptr<net::PollLoop> loop, std::weak_ptr<Router> router, Parties parties,
            Report report);
  Agreement(const Agreement&) = delete;
  Agreement& operator=(const Agreement&) = delete;
  ~Agreement() override;

  /// Refuses at once unless `willingness` is ok.
  void begin(const Status& willingness);

  [[nodiscard]] Wait wait() const override;
  bool advance() override { return expire(); }
  bool expire() override;

 private:
  static constexpr int words = 3;

  [[nodiscard]] bool awaits_probe() const { return said_ == 2 && heard_ >= 2; }
  void say(std::uint64_t word);
  void refuse(const Status& reason);
  void read_words(Router& router);
  void hear(Router& router, std::uint64_t word);
  void send_probe(const Router& router);
  /// A late probe refuses this stream. It also closes the connection to the peer, but only if
  /// nothing else has arrived from there for long enough to blame the path.
  void check_probe(Router& router);
  void finish(Result<std::unique_ptr<core::link::Stream>> outcome);

  std::shared_ptr<net::PollLoop> loop_;
  std::weak_ptr<Router> router_;
  Parties parties_;
  Report report_;
  /// A probe that is given less time than this says nothing about the path.
  net::Clock::duration telling_silence_;

  /// Half of the time that was left when the probe was sent. The rest is for agreeing on TCP.
  net::Clock::duration probe_timeout_{};
  net::Clock::time_point probe_deadline_;
  std::uint64_t arrivals_before_probe_ = 0;

  std::shared_ptr<Channel> channel_;
  std::uint64_t number_ = 0;
  /// How many words each end has sent. A refusal counts for all that were left.
  int said_ = 0;
  int heard_ = 0;
  Status refusal_;
  Status tcp_failure_;
  std::array<std::byte, sizeof(std::uint64_t)> word_{};
  std::size_t word_bytes_ = 0;
  /// TCP is read only while no callback waits on it, so it is handed on without one.
  bool may_read_ = true;
};

}  // namespace kvactor::backends::ucx
