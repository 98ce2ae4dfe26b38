kvactor_library(test_rig
  SOURCES http_client.cpp rig.cpp
  LINK kvactor_test_program kvactor_app kvactor_http kvactor_tair nlohmann_json::nlohmann_json)
add_dependencies(kvactor_test_rig kvactor_cli)

kvactor_test(tair
  SOURCES
    ../app/http_server_test.cpp
    client/create_test.cpp client/processes_test.cpp client/transfer_test.cpp
    serve/file_storage_test.cpp serve/http_test.cpp
    meta/meta_test.cpp
  LINK kvactor_test_rig)
