kvactor_library(config
  SOURCES backend_table.cpp config.cpp direct_settings.cpp environment.cpp fields.cpp
          file_layer.cpp json.cpp kinds.cpp layer.cpp node.cpp quantities.cpp settings.cpp
          source.cpp text.cpp toml.cpp toml_screen.cpp
  LINK kvactor_core fmt::fmt)
target_link_libraries(kvactor_config PRIVATE nlohmann_json::nlohmann_json)

# Only the headers of toml++: Debian's target would also link its shared library.
target_include_directories(kvactor_config SYSTEM PRIVATE
  $<TARGET_PROPERTY:tomlplusplus::tomlplusplus,INTERFACE_INCLUDE_DIRECTORIES>)
