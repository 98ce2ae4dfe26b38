kvactor_library(network SOURCES middleman.cpp LINK kvactor_backends kvactor_config CAF::io)
