#pragma once

#include <memory>
#include <string>

#include "backends/etcd/connection.hpp"

namespace kvactor::backends::etcd {

/// HTTP to one server, over a connection that is kept between requests. Throws a `Failure`.
class Endpoint {
 public:
  struct Answer {
    int status = 0;
    std::string body;
  };

  /// `name` is HOST:PORT.
  Endpoint(std::string name, Trust trust);

  [[nodiscard]] const std::string& name() const { return name_; }
  Answer post(const std::string& path, const std::string& json, const Patience& patience);
  void disconnect() { connection_.reset(); }

 private:
  std::string name_;
  Address address_;
  Trust trust_;
  std::unique_ptr<Connection> connection_;
};

}  // namespace kvactor::backends::etcd
