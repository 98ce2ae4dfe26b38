add_subdirectory(http)

# All but the parsing of arguments, so that tests can link it.
kvactor_library(commands
  SOURCES chat_workload.cpp commands.cpp config_command.cpp figures.cpp line_reader.cpp
          output_json.cpp output_text.cpp progress.cpp replay.cpp replay_setup.cpp trace.cpp
          trace_file.cpp trace_line.cpp
          output_svg.cpp simulation.cpp sweep.cpp sweep_command.cpp xml_text.cpp
          forget_command.cpp keygen_command.cpp replay_nodes.cpp serve_command.cpp
          doctor_checks.cpp doctor_command.cpp status_command.cpp status_view.cpp table.cpp
  LINK kvactor_http kvactor_bench kvactor_net kvactor_runtime absl::flat_hash_map absl::strings fmt::fmt
       nlohmann_json::nlohmann_json)

add_executable(kvactor_cli main.cpp)
set_target_properties(kvactor_cli PROPERTIES OUTPUT_NAME kvactor)
target_link_libraries(kvactor_cli PRIVATE kvactor_commands CLI11::CLI11)
# It runs once, and optimising CLI11 fully would be a large share of the time to the first demo.
if(NOT KVACTOR_SANITIZE)
  set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O1)
endif()
