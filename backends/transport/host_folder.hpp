#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "backends/transport/endpoint.hpp"
#include "backends/transport/listener.hpp"
#include "core/cluster/node.hpp"

namespace kvactor::backends::net {

/// A file has this suffix until it is complete, so that nobody sees a half-made one.
inline constexpr const char* temporary_suffix = ".kvdraft";

/// The folder in which one user's nodes on one host find each other. A cleaner of /tmp may delete
/// anything in it, so it is opened again for each use, and each node restores its own files.
class HostFolder {
 public:
  using Handle = std::shared_ptr<const Descriptor>;

  /// The default is /tmp/kvactor-UID. If `path` is another user's or others can write to it, as
  /// with a volume that containers share, the nodes meet in its subfolder kvactor-UID.
  explicit HostFolder(const std::optional<std::string>& path);

  /// Creates the folder if need be. No other user can plant files in the folder that this returns.
  [[nodiscard]] Result<Handle> open() const;

  [[nodiscard]] std::string path_of(const std::string& name) const { return path() + '/' + name; }
  /// The configured folder, if the nodes use its subfolder. They may have used the folder itself
  /// while it was private.
  [[nodiscard]] std::optional<std::string> former_path() const;
  [[nodiscard]] Result<Endpoint> endpoint(const std::string& name) const;

  /// What nodes must have in common to count as one host. Each value includes those before it.
  enum class Shared : std::uint8_t { boot, folder, network_namespace };
  [[nodiscard]] Result<core::cluster::HostId> host(Shared shared) const;

  /// Reads a file, and first creates it with the text `proposed` if it is missing. If several nodes
  /// create it at once, one wins, and all read its whole text.
  [[nodiscard]] Result<std::string> read_or_create(const std::string& name,
                                                   const std::string& proposed,
                                                   core::cluster::NodeId node) const;

  /// Removes the sockets and temporary files that killed processes have left.
  void remove_stale_files() const;

 private:
  [[nodiscard]] std::string path() const;

  std::optional<std::string> named_path_;
};

/// The file with the credential that the nodes of one host make for themselves.
inline constexpr const char* credential_name = "credential.pem";

/// An `O_PATH` descriptor of a plain file of this user's, which is made private if it is not. For a
/// link or another user's file, `errno` is `EPERM`.
Descriptor claim_own_file(int folder, const std::string& path);

/// What the names of a cluster's lock and records begin with.
std::string cluster_prefix(const std::string& cluster);

/// The file name of a node's socket. No other node ever uses it, so a socket that refuses
/// connections can be deleted.
std::string socket_name(core::cluster::NodeId node, const std::string& purpose);

/// A listening Unix socket in the folder. Its destructor deletes the file.
class FolderSocket {
 public:
  FolderSocket(HostFolder folder, std::string name, Acceptor acceptor);
  FolderSocket(const FolderSocket&) = delete;
  FolderSocket& operator=(const FolderSocket&) = delete;
  ~FolderSocket();

  /// Starts to listen, and does so again if the file has been deleted.
  Status restore();

 private:
  HostFolder folder_;
  std::string name_;
  Acceptor acceptor_;
  HostFolder::Handle directory_;
  std::optional<Listener> listener_;
};

}  // namespace kvactor::backends::net
