# All but the parsing of arguments, so that tests can link it.
kvactor_library(commands
  SOURCES
    commands/cluster_commands.cpp commands/config_command.cpp commands/doctor_command.cpp
    commands/node_api.cpp commands/replay_command.cpp commands/serve_command.cpp
    commands/store_check.cpp
    replay/chat_workload.cpp replay/line_reader.cpp replay/replay.cpp replay/replay_nodes.cpp
    replay/replay_setup.cpp replay/simulation.cpp replay/sweep.cpp replay/trace.cpp
    replay/trace_file.cpp replay/trace_line.cpp
    output/replay_report.cpp output/status_view.cpp output/sweep_plot.cpp output/sweep_report.cpp
    output/xml_text.cpp
  LINK kvactor_app kvactor_http kvactor_election kvactor_runtime absl::flat_hash_map absl::strings
       nlohmann_json::nlohmann_json)

# The tests of the hit ratio spend their time in its loops.
if(KVACTOR_SANITIZE)
  set_source_files_properties(replay/simulation.cpp PROPERTIES COMPILE_OPTIONS -O1
                                                               SKIP_PRECOMPILE_HEADERS ON)
endif()

add_executable(kvactor_cli main.cpp)
set_target_properties(kvactor_cli PROPERTIES OUTPUT_NAME kvactor)
target_link_libraries(kvactor_cli PRIVATE kvactor_tair_serve kvactor_commands CLI11::CLI11)
# The arguments are parsed once, and optimising CLI11 fully would delay the first demo.
if(NOT KVACTOR_SANITIZE)
  target_compile_options(kvactor_cli PRIVATE -O1)
endif()
