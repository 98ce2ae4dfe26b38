#include "app/http/server.hpp"

#include <atomic>
#include <cerrno>
#include <condition_variable>
#include <mutex>
#include <system_error>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/numbers.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <microhttpd.h>

#include "app/http/memory_budget.hpp"
#include "app/http/watchdog.hpp"
#include "app/input/bad_input.hpp"
#include "backends/transport/endpoint.hpp"
#include "backends/transport/socket.hpp"
#include "kvactor/units.hpp"
#include "runtime/config/kinds.hpp"

namespace kvactor::app::http {
namespace {

namespace net = backends::net;
using Clock = Watchdog::Clock;

constexpr std::uint64_t max_body_bytes = 64_MiB;
/// Limits the request bodies that are being received, and separately the answers that are being
/// sent.
constexpr std::uint64_t max_held_bytes = 256_MiB;
constexpr int max_handlers = 8;
/// Limits the memory for parsing and serving requests, and separately that for building answers.
constexpr std::uint64_t max_working_bytes = 128_MiB;
/// The worst case of parsing: the three bytes `"",` become a string in a list, and then another in
/// a copy of that list.
constexpr std::uint64_t parsed_bytes_per_byte = 32;
/// A request up to this size is served even while others hold all the memory.
constexpr std::uint64_t small_body_bytes = 256_KiB;
constexpr std::uint64_t small_working_bytes = small_body_bytes * parsed_bytes_per_byte;
/// Connections that the watchdog has shut down take a moment to close, so the library's own limit,
/// `max_threads`, is higher.
constexpr unsigned max_connections = 384;
constexpr unsigned max_threads = 768;
/// A connection may be idle between requests for this many timeouts.
constexpr int idle_timeout_factor = 12;
/// A request waits for memory for this many timeouts.
constexpr int memory_timeout_factor = 4;

net::Endpoint endpoint_of(const std::string& address) {
  const Result<std::string> checked = config::Address::parse(address);
  if (!checked) throw BadInput("--http: " + checked.message());
  const auto endpoints = net::resolve(*checked);
  if (!endpoints) throw BadInput("--http: " + endpoints.message());
  // Clients of `localhost` all try IPv4, and not all try IPv6.
  const auto ipv4 = std::ranges::find(*endpoints, AF_INET, &net::Endpoint::family);
  return ipv4 != endpoints->end() ? *ipv4 : endpoints->front();
}

int socket_of(MHD_Connection* connection) {
  return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

std::string local_host_of(int socket) {
  sockaddr_storage address{};
  socklen_t size_bytes = sizeof address;
  getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size_bytes);
  return net::Endpoint(reinterpret_cast<sockaddr*>(&address), size_bytes).host();
}

}  // namespace

class Server::Daemon {
 public:
  Daemon(const ServerOptions& options, const net::Endpoint& endpoint)
      : access_(options.address, endpoint.is_loopback(), options.access),
        timeout_(options.timeout),
        socket_(net::listen_on(endpoint)) {
    if (socket_) return;
    throw std::system_error(errno, std::generic_category(),
                            fmt::format("cannot listen on {} (--http)", options.address));
  }
  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;
  ~Daemon() {
    if (daemon_ != nullptr) MHD_stop_daemon(daemon_);
  }

  [[nodiscard]] std::string address() const {
    const net::Endpoint own = net::Endpoint::of(socket_);
    return net::make_address(own.host(), own.port());
  }

  void start(Handler handler) {
    handler_ = std::move(handler);
    daemon_ =
        MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC,
                         0, nullptr, nullptr, &on_data, this,                                 //
                         MHD_OPTION_LISTEN_SOCKET, fcntl(socket_.get(), F_DUPFD_CLOEXEC, 0),  //
                         MHD_OPTION_CONNECTION_LIMIT, max_threads,                            //
                         MHD_OPTION_NOTIFY_CONNECTION, &on_connection, this,                  //
                         MHD_OPTION_URI_LOG_CALLBACK, &on_first_line, this,                   //
                         MHD_OPTION_NOTIFY_COMPLETED, &on_end, this, MHD_OPTION_END);
    if (daemon_ == nullptr) throw std::runtime_error("cannot start the HTTP server");
  }

 private:
  /// One request and its answer.
  struct Exchange {
    Request request;
    Clock::time_point begun = Clock::now();
    std::uint64_t body_bytes = 0;
    Response response{};
  };

  static void on_connection(void* self, MHD_Connection* connection, void** /*state*/,
                            MHD_ConnectionNotificationCode event) noexcept {
    auto& daemon = *static_cast<Daemon*>(self);
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
      daemon.set_deadline(connection, Clock::now());
    } else {
      daemon.watchdog_.forget(socket_of(connection));
    }
  }

  static void* on_first_line(void* self, const char* /*uri*/, MHD_Connection* connection) noexcept {
    static_cast<Daemon*>(self)->set_deadline(connection, Clock::now());
    return nullptr;
  }

  /// libmicrohttpd calls this for the headers, for each piece of the body, and once more at the
  /// end.
  static MHD_Result on_data(void* self, MHD_Connection* connection, const char* path,
                            const char* method, const char* /*version*/, const char* data,
                            std::size_t* size_bytes, void** state) noexcept try {
    auto& daemon = *static_cast<Daemon*>(self);
    if (*state == nullptr) {
      auto* exchange = new Exchange{{method, path, local_host_of(socket_of(connection))}};
      *state = exchange;
      std::optional<Response> refused = daemon.refuse(connection, *exchange);
      return refused ? daemon.answer(connection, *exchange, std::move(*refused)) : MHD_YES;
    }
    Exchange& exchange = *static_cast<Exchange*>(*state);
    if (*size_bytes == 0) {
      daemon.set_deadline(connection, Clock::now() + idle_timeout_factor * daemon.timeout_);
      return daemon.serve(connection, exchange);
    }
    // The library cannot answer in the middle of a body, so one without a length is just cut off.
    std::string& body = exchange.request.body;
    const std::uint64_t body_bytes = body.size() + *size_bytes;
    if (body_bytes > max_body_bytes || !daemon.hold(exchange, body_bytes)) return MHD_NO;
    body.append(data, std::exchange(*size_bytes, 0));
    daemon.set_deadline(connection, exchange.begun, body_bytes);
    return MHD_YES;
  } catch (const std::exception&) {
    return MHD_NO;
  }

  static void on_end(void* self, MHD_Connection* connection, void** state,
                     MHD_RequestTerminationCode code) noexcept {
    auto& daemon = *static_cast<Daemon*>(self);
    const std::unique_ptr<Exchange> exchange(
        static_cast<Exchange*>(std::exchange(*state, nullptr)));
    if (exchange) {
      daemon.body_bytes_ -= exchange->body_bytes;
      daemon.answer_bytes_ -= exchange->response.body.size();
    }
    if (code != MHD_REQUEST_TERMINATED_COMPLETED_OK) return;
    daemon.watchdog_.watch(socket_of(connection),
                           Clock::now() + idle_timeout_factor * daemon.timeout_, true);
  }

  std::optional<Response> refuse(MHD_Connection* connection, Exchange& exchange) {
    const Access::Headers headers = [connection](const char* name) {
      const char* value = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
      return value == nullptr ? std::nullopt : std::optional<std::string_view>(value);
    };
    const bool is_exempt = is_probe(exchange.request.path) && !headers("Content-Length") &&
                           !headers("Transfer-Encoding");
    if (std::optional<Response> refused = access_.refuse(headers); refused && !is_exempt)
      return refused;
    std::uint64_t body_bytes = 0;
    if (!absl::SimpleAtoi(std::string(headers("Content-Length").value_or("0")), &body_bytes) ||
        body_bytes > max_body_bytes) {
      return refusal(413, "the body is past the limit of 64 MiB");
    }
    if (!hold(exchange, body_bytes)) return refusal(503, "other large requests are under way");
    exchange.request.body.reserve(body_bytes);
    return std::nullopt;
  }

  /// Charges this size to the request's body, and returns whether all bodies are still within their
  /// limit.
  bool hold(Exchange& exchange, std::uint64_t size_bytes) {
    if (size_bytes <= std::max(exchange.body_bytes, small_body_bytes)) return true;
    return (body_bytes_ += size_bytes - std::exchange(exchange.body_bytes, size_bytes)) <=
           max_held_bytes;
  }

  /// Runs the handler. The shares of memory are held until the body is freed and the answer is
  /// counted in `answer_bytes_`.
  MHD_Result serve(MHD_Connection* connection, Exchange& exchange) {
    Request& request = exchange.request;
    const auto memory_timeout = memory_timeout_factor * timeout_;
    const auto for_request =
        request_memory_.take(request.body.size() * parsed_bytes_per_byte, memory_timeout);
    MemoryBudget::Share for_answer;
    request.reserve_for_answer = [&](std::uint64_t size_bytes) {
      for_answer = answer_memory_.take(size_bytes, memory_timeout);
      return for_answer && answer_bytes_ <= max_held_bytes;
    };
    return answer(
        connection, exchange,
        for_request ? handle(request) : refusal(503, "other large requests are under way"));
  }

  /// A request is only ever refused before its handler runs, so a refusal changes nothing.
  Response handle(const Request& request) {
    if (is_probe(request.path)) return handler_(request);
    {
      std::unique_lock lock(mutex_);
      if (!handler_ended_.wait_for(lock, timeout_, [this] { return handlers_ < max_handlers; })) {
        return refusal(503, "other requests are under way");
      }
      ++handlers_;
    }
    const absl::Cleanup leave = [this] {
      const std::lock_guard lock(mutex_);
      --handlers_;
      handler_ended_.notify_one();
    };
    if (answer_bytes_ > max_held_bytes)
      return refusal(503, "large answers are waiting to be taken");
    return handler_(request);
  }

  MHD_Result answer(MHD_Connection* connection, Exchange& exchange, Response response) {
    std::string().swap(exchange.request.body);
    body_bytes_ -= std::exchange(exchange.body_bytes, 0);
    exchange.response = std::move(response);
    std::string& body = exchange.response.body;
    answer_bytes_ += body.size();
    set_deadline(connection, Clock::now(), body.size());
    MHD_Response* made =
        MHD_create_response_from_buffer(body.size(), body.data(), MHD_RESPMEM_PERSISTENT);
    if (made == nullptr) return MHD_NO;
    MHD_add_response_header(made, "Content-Type", exchange.response.type);
    if (exchange.response.status == 401)
      MHD_add_response_header(made, "WWW-Authenticate", "Bearer");
    const MHD_Result queued = MHD_queue_response(connection, exchange.response.status, made);
    MHD_destroy_response(made);
    return queued;
  }

  void set_deadline(MHD_Connection* connection, Clock::time_point from,
                    std::uint64_t size_bytes = 0) {
    const auto fifths = static_cast<std::int64_t>(size_bytes / 1_MiB);
    watchdog_.watch(socket_of(connection), from + timeout_ + fifths * timeout_ / 5);
  }

  const Access access_;
  const std::chrono::milliseconds timeout_;
  const backends::Descriptor socket_;
  Handler handler_;
  Watchdog watchdog_{max_connections};
  std::mutex mutex_;
  std::condition_variable handler_ended_;
  int handlers_ = 0;
  std::atomic<std::uint64_t> body_bytes_{0};
  std::atomic<std::uint64_t> answer_bytes_{0};
  MemoryBudget request_memory_{max_working_bytes, small_working_bytes};
  MemoryBudget answer_memory_{max_working_bytes, small_working_bytes};
  MHD_Daemon* daemon_ = nullptr;
};

Server::Server(const ServerOptions& options)
    : daemon_(std::make_unique<Daemon>(options, endpoint_of(options.address))) {}

Server::~Server() = default;

std::string Server::address() const {
  return daemon_->address();
}

void Server::start(Handler handler) {
  daemon_->start(std::move(handler));
}

}  // namespace kvactor::app::http
