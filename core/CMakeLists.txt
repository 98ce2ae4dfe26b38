kvactor_library(core SOURCES code.cpp LINK fmt::fmt)
