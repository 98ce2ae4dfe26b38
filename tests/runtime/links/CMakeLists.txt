kvactor_test(links
  SOURCES credential_test.cpp election_test.cpp handshake_test.cpp link_test.cpp
          middleman_test.cpp multiplexer_test.cpp pool_test.cpp record_devices_test.cpp
          scheduler_test.cpp station.cpp stream_test.cpp
  LINK kvactor_links)
