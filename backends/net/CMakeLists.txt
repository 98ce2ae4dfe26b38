kvactor_library(net
  SOURCES
    addresses.cpp credential.cpp endpoint.cpp files.cpp folder_records.cpp handshakes.cpp
    host_folder.cpp listener.cpp lock_election.cpp pool_passing.cpp port_elections.cpp socket.cpp switchboard.cpp tls_context.cpp
    tls_stream.cpp
  LINK kvactor_backends kvactor_etcd OpenSSL::SSL)
