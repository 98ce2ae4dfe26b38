add_subdirectory(../app/http http)

# All but the parsing of arguments, so that tests can link it.
kvactor_library(commands
  SOURCES
    commands/replay_command.cpp commands/config_command.cpp commands/doctor_checks.cpp
    commands/doctor_command.cpp commands/forget_command.cpp commands/keygen_command.cpp
    commands/status_command.cpp output/status_view.cpp commands/sweep_command.cpp
    replay/chat_workload.cpp replay/line_reader.cpp replay/replay.cpp replay/replay_nodes.cpp
    replay/replay_setup.cpp replay/simulation.cpp replay/sweep.cpp replay/trace.cpp
    replay/trace_file.cpp replay/trace_line.cpp
    ../app/output/figures.cpp output/output_json.cpp output/sweep_plot.cpp output/output_text.cpp
    ../app/output/progress.cpp ../app/output/table.cpp output/xml_text.cpp
    serve/serve_command.cpp
  LINK kvactor_http kvactor_bench kvactor_election kvactor_runtime absl::flat_hash_map absl::strings fmt::fmt
       nlohmann_json::nlohmann_json)

add_executable(kvactor_cli main.cpp)
set_target_properties(kvactor_cli PROPERTIES OUTPUT_NAME kvactor)
target_link_libraries(kvactor_cli PRIVATE kvactor_commands CLI11::CLI11)
# It runs once, and optimising CLI11 fully would be a large share of the time to the first demo.
if(NOT KVACTOR_SANITIZE)
  set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O1)
endif()
