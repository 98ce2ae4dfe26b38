#include "backends/transport/ucx/agreement.hpp"

#include <algorithm>
#include <bit>
#include <chrono>
#include <utility>
#include <vector>

#include <endian.h>

namespace kvactor::backends::ucx {
namespace {

/// Long enough to be written as blocks are, over every rail.
constexpr std::size_t probe_bytes = Window::max_message_bytes;
/// A healthy path may be silent for this long, however short the timeout is.
constexpr net::Clock::duration min_telling_silence = std::chrono::milliseconds(100);

}  // namespace

Agreement::Agreement(std::shared_ptr<net::PollLoop> loop, std::weak_ptr<Router> router,
                     Parties parties, Report report)
    : loop_(std::move(loop)),
      router_(std::move(router)),
      parties_(std::move(parties)),
      report_(std::move(report)),
      telling_silence_(std::max(min_telling_silence, (parties_.deadline - net::Clock::now()) / 4)) {
}

Agreement::~Agreement() {
  if (channel_) channel_->close();
}

void Agreement::begin(const Status& willingness) {
  const auto router = router_.lock();
  if (!router) return;
  if (!willingness) return refuse(willingness);
  const auto peer = parties_.tcp->peer();
  auto channel = router->add_channel(peer, parties_.here.stream, parties_.there.stream);
  if (!channel) return refuse(channel);
  channel_ = *std::move(channel);
  number_ = router->connection_number(peer);
  say(number_);
}

net::SocketTask::Wait Agreement::wait() const {
  const bool has_news =
      (may_read_ && heard_ < words) || !tcp_failure_ ||
      (awaits_probe() && (channel_->readable_bytes() >= probe_bytes || !channel_->status()));
  if (has_news) return {-1, 0, {}};
  return {-1, 0, awaits_probe() ? probe_deadline_ : parties_.deadline};
}

bool Agreement::expire() {
  const auto router = router_.lock();
  if (!router) tcp_failure_ = {Code::unreachable, "RDMA has stopped on this node"};
  if (tcp_failure_) read_words(*router);
  if (tcp_failure_ && awaits_probe()) check_probe(*router);

  if (!tcp_failure_) {
    finish(tcp_failure_);
  } else if (said_ == words && heard_ == words) {
    report_(refusal_);
    finish(refusal_ ? std::exchange(channel_, nullptr)->open_stream(std::move(parties_.tcp))
                    : std::move(parties_.tcp));
  } else if (net::Clock::now() >= parties_.deadline) {
    finish(Status(Code::unreachable, "it did not say in time whether RDMA works"));
  } else {
    return true;
  }
  return false;
}

void Agreement::say(std::uint64_t word) {
  said_ = word == 0 ? words : said_ + 1;
  const auto bytes = std::bit_cast<decltype(word_)>(htole64(word));
  const core::link::Bytes stretch = bytes;
  const auto sent = parties_.tcp->send({&stretch, 1}, false);
  if (!sent) {
    tcp_failure_ = sent.status();
  } else if (*sent != bytes.size()) {
    tcp_failure_ = {Code::unreachable, "a new connection took no bytes"};
  }
}

void Agreement::refuse(const Status& reason) {
  if (refusal_) refusal_ = reason;
  if (said_ < words) say(0);
}

void Agreement::read_words(Router& router) {
  while (may_read_ && heard_ < words && tcp_failure_) {
    const auto received = parties_.tcp->receive(std::span(word_).subspan(word_bytes_));
    word_bytes_ += *received;
    if (!received) {
      tcp_failure_ = received.status();
    } else if (*received == 0) {
      may_read_ = false;
      parties_.tcp->when_readable([loop = loop_, weak = weak_from_this()] {
        loop->post([weak] {
          if (const auto self = weak.lock()) self->may_read_ = true;
        });
      });
    } else if (word_bytes_ == word_.size()) {
      word_bytes_ = 0;
      hear(router, le64toh(std::bit_cast<std::uint64_t>(word_)));
    }
  }
}

void Agreement::hear(Router& router, std::uint64_t word) {
  heard_ = word == 0 ? words : heard_ + 1;
  if (word == 0) return refuse({Code::cancelled, "that node cannot use it, and its log says why"});
  if (!refusal_) return;
  if (heard_ == 1) {
    const Status connected =
        router.connect(parties_.here.stream, std::max(number_, word), parties_.there.worker);
    if (!connected) return refuse(connected);
    say(1);
  } else if (heard_ == 2) {
    send_probe(router);
  }
}

void Agreement::send_probe(const Router& router) {
  const auto now = net::Clock::now();
  probe_timeout_ = (parties_.deadline - now) / 2;
  probe_deadline_ = now + probe_timeout_;
  arrivals_before_probe_ = router.arrivals_from(parties_.tcp->peer());
  const std::vector<std::byte> probe(probe_bytes);
  const core::link::Bytes stretch = probe;
  (void)channel_->send({&stretch, 1});
}

void Agreement::check_probe(Router& router) {
  if (const Status status = channel_->status(); !status) return refuse(status);
  if (channel_->readable_bytes() >= probe_bytes) {
    std::vector<std::byte> probe(probe_bytes);
    (void)channel_->receive(probe);
    return say(1);
  }
  if (net::Clock::now() < probe_deadline_) return;
  if (probe_timeout_ < telling_silence_) {
    return refuse({Code::cancelled, "too little time was left to try it"});
  }
  if (router.arrivals_from(parties_.tcp->peer()) != arrivals_before_probe_) {
    return refuse({Code::cancelled, "a probe was late, although other links work"});
  }
  const Status silence(Code::unreachable,
                       "nothing arrives over it (check the fabric, UCX_IB_GID_INDEX, and "
                       "device_list in [backends.UCX])");
  router.disconnect(parties_.tcp->peer(), "the RDMA path has gone silent");
  refuse(silence);
}

void Agreement::finish(Result<std::unique_ptr<core::link::Stream>> outcome) {
  if (channel_) std::exchange(channel_, nullptr)->close();
  std::exchange(parties_.upgraded, nullptr)(std::move(outcome));
}

}  // namespace kvactor::backends::ucx
