kvactor_library(config SOURCES quantities.cpp text.cpp LINK kvactor_core fmt::fmt)
