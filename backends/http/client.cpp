#include "backends/http/client.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <new>
#include <string_view>
#include <utility>

#include "backends/file/small_files.hpp"
#include "backends/http/exchange.hpp"
#include "backends/http/handles.hpp"
#include "backends/transport/endpoint.hpp"
#include "core/model/refusal.hpp"

// A request may be sent while the host's static objects are destroyed, so nothing here may use one.

namespace kvactor::backends::http {
namespace {

/// libcurl ends a wait earlier when one of its own timers is due.
constexpr int longest_wait_ms = 1000;
/// For a request whose cancellation or stall no event announces.
constexpr int watchful_wait_ms = 40;
/// Large enough for few system calls, and small enough to stay in a core's cache.
constexpr long bulk_buffer_bytes = 256_KiB;

Status request_interrupted() {
  return {Code::cancelled, "the request was interrupted"};
}

Status process_exiting() {
  return {Code::cancelled, "this process is exiting"};
}

/// Looks the server up, and gives the result as an entry for libcurl's DNS cache. libcurl's own
/// resolver would start a thread and open descriptors that children inherit.
Result<std::string> dns_entry_for(const std::string& server) {
  const auto endpoints = net::resolve(server);
  if (!endpoints) return endpoints.status();
  std::string entry = fmt::format("*:{}:", net::port_of(server));
  for (const net::Endpoint& endpoint : *endpoints) {
    // libcurl takes an IPv6 zone from the URL, and refuses one here.
    const std::string host = endpoint.host().substr(0, endpoint.host().find('%'));
    entry += endpoint.family() == AF_INET6 ? '[' + host + "]," : host + ',';
  }
  entry.pop_back();
  return entry;
}

class CurlClient final : public Client {
 public:
  CurlClient(const Curl& curl, std::optional<Credential> credential)
      : curl_(curl), credential_(std::move(credential)), handles_(curl, credential_.has_value()) {}

  /// Sets the options that hold for all requests.
  Status configure() {
    if (handles_.easy() == nullptr || handles_.multi() == nullptr) {
      return {Code::out_of_resources, "libcurl cannot make a handle"};
    }
    set(CURLOPT_ERRORBUFFER, error_text_.data());
    set(CURLOPT_HEADERFUNCTION, Exchange::on_header);
    set(CURLOPT_WRITEFUNCTION, Exchange::on_body);
    set(CURLOPT_READFUNCTION, Exchange::on_upload);
    set(CURLOPT_SEEKFUNCTION, Exchange::on_rewind);
    set(CURLOPT_BUFFERSIZE, bulk_buffer_bytes);
    set(CURLOPT_UPLOAD_BUFFERSIZE, bulk_buffer_bytes);
    set(CURLOPT_PATH_AS_IS, 1L);
    set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
    set(CURLOPT_PROTOCOLS, long{credential_ ? CURLPROTO_HTTPS : CURLPROTO_HTTP});
    // This overrides the proxy variables. Redirects and .netrc are off by default.
    set(CURLOPT_PROXY, "");
    if (credential_) {
      set(CURLOPT_SSLVERSION, long{CURL_SSLVERSION_TLSv1_2});
      // The defaults of these two are the system's authorities.
      if (const std::string& file = credential_->authorities_file;
          !file.empty() || !credential_->authorities.empty()) {
        set(CURLOPT_CAINFO, file.empty() ? nullptr : file.c_str());
        set(CURLOPT_CAPATH, nullptr);
      }
      set_pem(CURLOPT_CAINFO_BLOB, credential_->authorities);
      set_pem(CURLOPT_SSLCERT_BLOB, credential_->certificate);
      set_pem(CURLOPT_SSLKEY_BLOB, credential_->key);
    }
    return option_failure_;
  }

  Result<Response> send(const Request& request) override {
    // A lookup cannot be interrupted once it has begun.
    if (is_cancelled(request)) return request_interrupted();
    const bool reuses_connection =
        std::exchange(connected_server_, {}) == request.server && handles_.has_idle_connection();
    if (!reuses_connection) {
      auto entry = dns_entry_for(request.server);
      if (!entry) return entry.status();
      dns_entry_ = *std::move(entry);
    }

    const List dns_entries = make_list({dns_entry_});
    const List headers = make_list(request.headers);
    Exchange exchange(request);
    const auto timeout = std::chrono::ceil<std::chrono::milliseconds>(request.timeout);
    set(CURLOPT_URL, url_of(request).c_str());
    set(CURLOPT_RESOLVE, dns_entries.get());
    set(CURLOPT_FRESH_CONNECT, reuses_connection ? 0L : 1L);
    set(CURLOPT_HTTPHEADER, headers.get());
    set_method(request, exchange);
    // libcurl may give up a millisecond early, and to it 0 means no timeout.
    set(CURLOPT_TIMEOUT_MS, std::max<long>(timeout.count(), 0) + 1);
    // libcurl gives an address half of this time, and must try the next before the request stalls.
    set(CURLOPT_CONNECTTIMEOUT_MS,
        std::chrono::ceil<std::chrono::milliseconds>(request.stall_timeout.value_or(Duration()))
            .count());
    for (const CURLoption option :
         {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_READDATA, CURLOPT_SEEKDATA}) {
      set(option, &exchange);
    }
    if (!option_failure_) return std::exchange(option_failure_, {});

    const Result<CURLcode> code = transfer(request, exchange);
    if (!code) return code.status();
    if (exchange.is_too_long()) {
      return core::refuse(Code::unreachable, "its answer is longer than {} bytes",
                          request.max_response_bytes);
    }
    if (*code != CURLE_OK && !exchange.is_ended_by_receiver()) return describe(*code);
    connected_server_ = request.server;
    Response response = exchange.take_response();
    const std::time_t date = curl_.getdate(response.header("date").c_str(), nullptr);
    if (date > 0) response.date = date;
    return response;
  }

  void reconnect() override { connected_server_.clear(); }

  void interrupt() override {
    is_interrupted_ = true;
    curl_.multi_wakeup(handles_.multi());
  }

 private:
  using List = std::unique_ptr<curl_slist, void (*)(curl_slist*)>;

  [[nodiscard]] bool is_cancelled(const Request& request) const {
    return (request.is_interruptible && is_interrupted_) ||
           (request.is_cancelled != nullptr && *request.is_cancelled);
  }

  void set_method(const Request& request, const Exchange& exchange) {
    // This undoes the last request's choice.
    set(CURLOPT_HTTPGET, 1L);
    set(CURLOPT_CUSTOMREQUEST, std::string(request.method).c_str());
    if (request.method == "POST") {
      set(CURLOPT_POSTFIELDS, request.body.data());
      set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
    } else if (request.method == "PUT") {
      set(CURLOPT_UPLOAD, 1L);
      set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(exchange.upload_bytes()));
    }
  }

  [[nodiscard]] std::string url_of(const Request& request) const {
    // This puts the brackets around an IPv6 address that has none.
    const std::string server =
        net::make_address(net::host_of(request.server), net::port_of(request.server));
    return (credential_ ? "https://" : "http://") + server + request.path;
  }

  [[nodiscard]] List make_list(const std::vector<std::string>& lines) const {
    List list(nullptr, curl_.slist_free_all);
    for (const std::string& line : lines) {
      curl_slist* const first = curl_.slist_append(list.get(), line.c_str());
      if (first == nullptr) throw std::bad_alloc();
      if (!list) list.reset(first);
    }
    return list;
  }

  /// Leaves a failure in `option_failure_`.
  template <class Value>
  void set(CURLoption option, Value value) {
    const CURLcode code = curl_.easy_setopt(handles_.easy(), option, value);
    if (code == CURLE_OK) return;
    option_failure_ = core::refuse(Code::invalid_config, "libcurl refuses its option {}: {}",
                                   static_cast<int>(option), curl_.easy_strerror(code));
  }

  void set_pem(CURLoption option, std::string& pem) {
    curl_blob blob{pem.data(), pem.size(), CURL_BLOB_COPY};
    if (!pem.empty()) set(option, &blob);
  }

  [[nodiscard]] long get(CURLINFO what) const {
    long value = 0;
    curl_.easy_getinfo(handles_.easy(), what, &value);
    return value;
  }

  /// Runs the transfer that the options describe, and gives libcurl's result for it.
  Result<CURLcode> transfer(const Request& request, Exchange& exchange) {
    CURLM* const multi = handles_.multi();
    CURLMcode fault = CURLM_OK;
    std::optional<CURLcode> result;
    const bool is_watchful = request.is_cancelled != nullptr || request.stall_timeout;
    const auto advance = [&] {
      int count = 0;
      fault = curl_.multi_perform(multi, &count);
      if (const CURLMsg* done = curl_.multi_info_read(multi, &count)) result = done->data.result;
    };

    if (!handles_.run([&] { fault = curl_.multi_add_handle(multi, handles_.easy()); })) {
      return process_exiting();
    }
    while (fault == CURLM_OK && !is_cancelled(request)) {
      if (!handles_.run(advance)) return process_exiting();
      if (!result && exchange.has_stalled()) result = CURLE_OPERATION_TIMEDOUT;
      if (result || fault != CURLM_OK) break;
      // Waking for each packet of a long body would take a fifth of the CPU time. It waits for half
      // of the rest at most, since TLS may have taken some of that off the socket already.
      const std::size_t half = exchange.awaited_bytes() / 2;
      const std::size_t least_bytes = half < 32_KiB ? 1 : std::min<std::size_t>(half, 512_KiB);
      fault = handles_.wait(is_watchful ? watchful_wait_ms : longest_wait_ms,
                            static_cast<int>(least_bytes));
    }
    // This closes the connection of an unfinished transfer, so a late response is never taken for
    // the next request's.
    if (!handles_.run([&] { curl_.multi_remove_handle(multi, handles_.easy()); })) {
      return process_exiting();
    }
    if (result) return *result;
    if (fault == CURLM_OK) return request_interrupted();
    return Status(Code::unreachable, curl_.multi_strerror(fault));
  }

  [[nodiscard]] Status describe(CURLcode code) const {
    std::string text = error_text_[0] != 0 ? error_text_.data() : curl_.easy_strerror(code);
    // It can quote the server's certificate.
    std::erase_if(text, [](char each) { return each < ' ' || each > '~'; });
    if (credential_ && code == CURLE_PEER_FAILED_VERIFICATION) {
      return core::refuse(Code::bad_credential, "{} does not accept its certificate: {}",
                          credential_->setting, text);
    }
    if (credential_ && code == CURLE_SSL_CACERT_BADFILE) {
      return core::refuse(Code::invalid_config, "{} cannot be used: {}", credential_->setting,
                          text);
    }
    // In TLS 1.3 a server rejects a certificate after the handshake. libcurl reports that with the
    // code of any failed read, and only OpenSSL's text tells them apart.
    const auto says = [&](std::string_view part) { return text.find(part) != std::string::npos; };
    if (credential_ && !credential_->authorities.empty() &&
        (code == CURLE_SSL_CERTPROBLEM || (says("SSL routines") && !says("unexpected eof")))) {
      return core::refuse(Code::bad_credential, "it refused TLS with {}: {}", credential_->setting,
                          text);
    }
    const auto error = static_cast<int>(get(CURLINFO_OS_ERRNO));
    switch (code) {
      case CURLE_OPERATION_TIMEDOUT:
        return {Code::unreachable, "no answer in time"};
      case CURLE_COULDNT_CONNECT:
        return {Code::unreachable, error != 0 ? net::cause(error) : text};
      case CURLE_SSL_CONNECT_ERROR:
        return {Code::unreachable,
                "it closed the connection in the TLS handshake; does it serve plain HTTP?"};
      case CURLE_GOT_NOTHING:
      case CURLE_SEND_ERROR:
      case CURLE_RECV_ERROR:
        if (code != CURLE_GOT_NOTHING && error != ECONNRESET && error != EPIPE) break;
        return {Code::unreachable, connection_closed};
      default:
        break;
    }
    return {Code::unreachable, "its answer is cut short or not HTTP: " + text};
  }

  const Curl& curl_;
  std::optional<Credential> credential_;
  std::array<char, CURL_ERROR_SIZE> error_text_{};
  Handles handles_;
  Status option_failure_;
  /// The server of the last request, if that succeeded.
  std::string connected_server_;
  std::string dns_entry_;
  std::atomic<bool> is_interrupted_ = false;
};

}  // namespace

Result<std::unique_ptr<Client>> make_client(std::optional<Credential> credential) {
  const auto curl = load_curl();
  if (!curl) return curl.status();
  auto client = std::make_unique<CurlClient>(**curl, std::move(credential));
  if (Status status = client->configure(); !status) return status;
  return std::unique_ptr<Client>(std::move(client));
}

}  // namespace kvactor::backends::http
