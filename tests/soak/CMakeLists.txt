add_executable(kvactor_soak buffer.cpp call.cpp content.cpp faults.cpp footprint.cpp main.cpp node.cpp
                            observer.cpp plant.cpp process.cpp report.cpp settings.cpp site.cpp
                            supervisor.cpp trap.cpp worker.cpp)
target_link_libraries(kvactor_soak PRIVATE kvactor_runtime fmt::fmt nlohmann_json::nlohmann_json)
kvactor_bundle(kvactor_soak)
kvactor_use_precompiled(kvactor_soak ${kvactor_headers})

add_test(NAME soak COMMAND kvactor_soak --seconds 10 --seed 1 --rate 100 --pause 0.5)
add_test(NAME soak_checks COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/checks.sh $<TARGET_FILE:kvactor_soak>)
set_tests_properties(soak soak_checks PROPERTIES TIMEOUT 600)
kvactor_start_first(soak_checks)
