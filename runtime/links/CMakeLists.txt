kvactor_library(links
  SOURCES blocking_actor.cpp credential.cpp links.cpp middleman.cpp multiplexer.cpp network.cpp
          record_devices.cpp scheduler.cpp socket_streams.cpp tls_scribe.cpp
  LINK kvactor_election kvactor_config kvactor_lent_thread CAF::io)
