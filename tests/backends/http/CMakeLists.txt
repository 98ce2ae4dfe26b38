kvactor_test(http_client SOURCES client_test.cpp LINK kvactor_http_client)
target_link_options(http_client_tests PRIVATE LINKER:--wrap=getaddrinfo)
