#include "backends/tls/tls_stream.hpp"

#include <algorithm>
#include <cerrno>
#include <new>
#include <utility>

#include <openssl/ssl.h>
#include <sys/socket.h>

#include "backends/file/small_files.hpp"
#include "backends/process/fork.hpp"
#include "backends/tls/openssl.hpp"
#include "core/model/refusal.hpp"
#include "kvactor/units.hpp"

namespace kvactor::backends::net {
namespace {

constexpr std::size_t batch_bytes = 64_KiB;

bool is_alert_about_credential(int reason) {
  switch (reason - SSL_AD_REASON_OFFSET) {
    case SSL_AD_BAD_CERTIFICATE:
    case SSL_AD_UNSUPPORTED_CERTIFICATE:
    case SSL_AD_CERTIFICATE_REVOKED:
    case SSL_AD_CERTIFICATE_EXPIRED:
    case SSL_AD_CERTIFICATE_UNKNOWN:
    case SSL_AD_CERTIFICATE_REQUIRED:
    case SSL_AD_UNKNOWN_CA:
    case SSL_AD_DECRYPT_ERROR:
      return true;
    default:
      return false;
  }
}

Status closed() {
  return {Code::unreachable, "it closed the connection"};
}

}  // namespace

/// A BIO that replaces OpenSSL's socket BIO, whose writes raise SIGPIPE.
struct TlsStream::Transport {
  static TlsStream& stream_of(BIO* bio) { return *static_cast<TlsStream*>(BIO_get_data(bio)); }

  static int read(BIO* bio, char* to, int size_bytes) noexcept try {
    TlsStream& stream = stream_of(bio);
    BIO_clear_retry_flags(bio);
    const std::span<char> room(to, size_bytes);
    std::size_t got = 0;
    if (stream.unread_.empty() && stream.read_ahead_bytes_ == 0) {
      got = stream.receive(room);
    } else {
      if (stream.unread_.empty()) {
        stream.received_.resize(stream.read_ahead_bytes_);
        stream.unread_ = std::span(stream.received_).first(stream.receive(stream.received_));
      }
      got = std::min(room.size(), stream.unread_.size());
      std::copy_n(stream.unread_.data(), got, to);
      stream.unread_ = stream.unread_.subspan(got);
    }
    if (got > 0) return static_cast<int>(got);
    if (stream.failure_) BIO_set_retry_read(bio);
    return -1;
  } catch (const std::bad_alloc&) {
    return -1;
  }

  static int write(BIO* bio, const char* from, int size_bytes) noexcept try {
    std::vector<char>& unsent = stream_of(bio).unsent_;
    unsent.insert(unsent.end(), from, from + size_bytes);
    return size_bytes;
  } catch (const std::bad_alloc&) {
    return -1;
  }

  static long control(BIO* /*bio*/, int command, long /*number*/, void* /*pointer*/) {
    return command == BIO_CTRL_FLUSH ? 1 : 0;
  }

  /// Never freed: links may outlive the host's static objects.
  static const BIO_METHOD* method() {
    static const BIO_METHOD* const instance = [] {
      BIO_METHOD* made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "kvactor");
      if (made == nullptr) throw std::bad_alloc();
      BIO_meth_set_read(made, read);
      BIO_meth_set_write(made, write);
      BIO_meth_set_ctrl(made, control);
      return made;
    }();
    return instance;
  }
};

TlsStream::TlsStream(const TlsContext& context, Descriptor socket, Role role,
                     std::size_t records_per_key)
    : socket_(std::move(socket)), records_per_key_(records_per_key) {
  const ExitGuard step;
  if (!is_usable(step)) return;
  // Here and in a handshake OpenSSL takes global locks, which a forked child would find locked for
  // ever.
  const ForkGuard guard;
  Owned<BIO, BIO_free> transport(BIO_new(Transport::method()));
  if (!transport) throw std::bad_alloc();
  ssl_ = SSL_new(context.get());
  if (ssl_ == nullptr) throw std::bad_alloc();
  BIO* bio = transport.release();
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  SSL_set_bio(ssl_, bio, bio);
  (role == Role::client ? SSL_set_connect_state : SSL_set_accept_state)(ssl_);
}

TlsStream::~TlsStream() {
  release_unless_exiting<SSL_free>(ssl_);
}

TlsStream::Progress TlsStream::handshake() {
  const ExitGuard step;
  if (!is_usable(step)) return Progress::failed;
  const ForkGuard guard;
  ERR_clear_error();
  const Progress progress = progress_of(SSL_do_handshake(ssl_));
  // After a failure this sends the alert, which tells the other end why.
  return send_unsent() == Progress::failed ? Progress::failed : progress;
}

bool TlsStream::has_heard_hello() const {
  if (ssl_ == nullptr) return false;
  const OSSL_HANDSHAKE_STATE state = SSL_get_state(ssl_);
  return state != TLS_ST_BEFORE && state != TLS_ST_CW_CLNT_HELLO && state != TLS_ST_SR_CLNT_HELLO;
}

TlsStream::Progress TlsStream::read(std::span<char>& rest) {
  const ExitGuard step;
  if (!is_usable(step)) return Progress::failed;
  ERR_clear_error();
  while (!rest.empty()) {
    if (!may_receive_ && !has_unread()) return Progress::blocked;
    std::size_t got = 0;
    if (const int result = SSL_read_ex(ssl_, rest.data(), rest.size(), &got); result != 1) {
      return progress_of(result);
    }
    rest = rest.subspan(got);
  }
  return Progress::done;
}

TlsStream::Progress TlsStream::write(std::span<const char>& rest) {
  const ExitGuard step;
  if (!is_usable(step)) return Progress::failed;
  Progress progress = send_unsent();
  while (progress == Progress::done && !rest.empty()) {
    const std::span<const char> batch = rest.first(std::min(rest.size(), batch_bytes));
    if (progress = seal(batch); progress != Progress::done) return progress;
    rest = rest.subspan(batch.size());
    progress = send_unsent();
  }
  return progress;
}

TlsStream::Progress TlsStream::seal(std::span<const char> bytes) {
  const ExitGuard step;
  if (!is_usable(step)) return Progress::failed;
  ERR_clear_error();
  records_ += 1 + bytes.size() / SSL3_RT_MAX_PLAIN_LENGTH;
  if (records_ >= records_per_key_ && SSL_key_update(ssl_, SSL_KEY_UPDATE_NOT_REQUESTED) == 1) {
    records_ = 0;
  }
  std::size_t taken = 0;
  return progress_of(SSL_write_ex(ssl_, bytes.data(), bytes.size(), &taken));
}

bool TlsStream::has_unread() const {
  const ExitGuard step;
  return !unread_.empty() || step.is_too_late() || SSL_pending(ssl_) > 0;
}

std::size_t TlsStream::receive(std::span<char> room) {
  if (!std::exchange(may_receive_, false)) return 0;
  const ssize_t got = recv(descriptor(), room.data(), room.size(), 0);
  may_have_more_ = std::cmp_equal(got, room.size());
  if (got > 0) return static_cast<std::size_t>(got);
  if (got == 0 || (errno != EAGAIN && errno != EINTR)) {
    failure_ = got == 0 ? closed() : Status(Code::unreachable, cause(errno));
  }
  return 0;
}

bool TlsStream::is_usable(const ExitGuard& step) {
  if (failure_ && step.is_too_late()) failure_ = exiting();
  return failure_.ok();
}

TlsStream::Progress TlsStream::send_unsent() {
  while (has_unsent()) {
    const ssize_t sent = send(descriptor(), unsent_.data() + sent_bytes_,
                              unsent_.size() - sent_bytes_, MSG_NOSIGNAL);
    if (sent >= 0) {
      sent_bytes_ += sent;
    } else if (errno == EAGAIN) {
      return Progress::blocked;
    } else if (errno != EINTR) {
      if (failure_) failure_ = Status(Code::unreachable, cause(errno));
      return Progress::failed;
    }
  }
  unsent_.clear();
  sent_bytes_ = 0;
  return Progress::done;
}

TlsStream::Progress TlsStream::progress_of(int result) {
  if (result == 1) return Progress::done;
  const int error = SSL_get_error(ssl_, result);
  if (error == SSL_ERROR_WANT_READ) return Progress::blocked;
  if (failure_) failure_ = error == SSL_ERROR_SSL ? explain_protocol_error() : closed();
  ERR_clear_error();
  return Progress::failed;
}

Status TlsStream::explain_protocol_error() const {
  const int reason = ERR_GET_REASON(ERR_peek_error());
  const unsigned char* protocol = nullptr;
  unsigned protocol_bytes = 0;
  SSL_get0_alpn_selected(ssl_, &protocol, &protocol_bytes);
  if (protocol_bytes == 0) {
    return core::refuse(Code::unreachable, "it speaks another protocol than kvactor's ({})",
                        take_openssl_error());
  }
  if (const long verdict = SSL_get_verify_result(ssl_); verdict != X509_V_OK) {
    return core::refuse(Code::bad_credential, "this node does not accept its credential ({})",
                        X509_verify_cert_error_string(verdict));
  }
  if (is_alert_about_credential(reason)) {
    return core::refuse(Code::bad_credential, "it does not accept this node's credential ({})",
                        take_openssl_error());
  }
  return core::refuse(Code::unreachable, "TLS failed ({})", take_openssl_error());
}

}  // namespace kvactor::backends::net
