kvactor_library(config
  SOURCES backend_table.cpp config.cpp document.cpp environment.cpp fields.cpp file.cpp json.cpp
          kinds.cpp quantities.cpp secrets.cpp settings.cpp text.cpp toml.cpp
  LINK kvactor_core fmt::fmt)
target_link_libraries(kvactor_config PRIVATE nlohmann_json::nlohmann_json)

# Only the headers of toml++: Debian's target would also link its shared library.
target_include_directories(kvactor_config SYSTEM PRIVATE
  $<TARGET_PROPERTY:tomlplusplus::tomlplusplus,INTERFACE_INCLUDE_DIRECTORIES>)

# A configuration is read once, so compiling quickly matters more here than running quickly.
target_compile_options(kvactor_config PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)
set_target_properties(kvactor_config PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
