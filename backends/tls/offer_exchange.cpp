#include "backends/tls/offer_exchange.hpp"

#include <array>
#include <utility>

namespace kvactor::backends::net {
namespace {

/// An offer travels as its size, in two big-endian bytes, and then its bytes.
class OfferExchange final : public SocketTask {
 public:
  OfferExchange(std::shared_ptr<TlsStream> tls, const std::string& offer,
                Clock::time_point deadline, std::function<void(Result<std::string>)> then)
      : tls_(std::move(tls)),
        ours_(std::string{static_cast<char>(offer.size() >> 8U), static_cast<char>(offer.size())} +
              offer),
        deadline_(deadline),
        then_(std::move(then)) {
    // The other end sends nothing in the clear before it has this end's offer. So whatever has been
    // read ahead until now belongs to TLS.
    tls_->read_ahead(0);
  }

  [[nodiscard]] Wait wait() const override {
    const int events = (has_read_ ? 0 : POLLIN) | (tls_->has_unsent() ? POLLOUT : 0);
    return {tls_->descriptor(), static_cast<short>(events), deadline_};
  }

  bool advance() override {
    const Progress sent = tls_->write(unsent_);
    const Progress read = read_theirs();
    if (sent == Progress::failed || read == Progress::failed) return end(tls_->failure());
    has_read_ = read == Progress::done;
    return sent == Progress::blocked || !has_read_ || end(std::move(theirs_));
  }

  bool expire() override {
    return end(Status(Code::unreachable, "it did not answer within timeouts.peer"));
  }

 private:
  using Progress = TlsStream::Progress;

  Progress read_theirs() {
    tls_->became_readable();
    const Progress progress = tls_->read(unread_);
    if (progress != Progress::done || std::exchange(has_size_, true)) return progress;
    theirs_.resize(static_cast<unsigned char>(size_[0]) * 256U +
                   static_cast<unsigned char>(size_[1]));
    unread_ = theirs_;
    return tls_->read(unread_);
  }

  bool end(Result<std::string> outcome) {
    if (then_) std::exchange(then_, nullptr)(std::move(outcome));
    return false;
  }

  std::shared_ptr<TlsStream> tls_;
  std::string ours_;
  std::span<const char> unsent_{ours_};
  std::array<char, 2> size_{};
  std::string theirs_;
  std::span<char> unread_{size_};
  bool has_size_ = false;
  bool has_read_ = false;
  Clock::time_point deadline_;
  std::function<void(Result<std::string>)> then_;
};

}  // namespace

void exchange_offers(PollLoop& poll_loop, std::shared_ptr<TlsStream> tls, const std::string& offer,
                     Clock::time_point deadline, std::function<void(Result<std::string>)> then) {
  auto task = std::make_shared<OfferExchange>(std::move(tls), offer, deadline, std::move(then));
  if (task->advance()) poll_loop.add(std::move(task));
}

}  // namespace kvactor::backends::net
