kvactor_test(config
  SOURCES backends_test.cpp command_test.cpp quantities_test.cpp settings_test.cpp store_test.cpp
          text_formats_test.cpp ${PROJECT_SOURCE_DIR}/cli/commands/config_command.cpp
  LINK kvactor_config)
