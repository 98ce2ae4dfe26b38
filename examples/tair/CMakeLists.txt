# This folder also builds alone, against an installed kvactor.
cmake_minimum_required(VERSION 3.25)
if(NOT TARGET kvactor::tair)
  project(tair_engine LANGUAGES CXX)
  find_package(kvactor 0.1 REQUIRED)
endif()

add_executable(example_tair_engine engine.cpp)
target_link_libraries(example_tair_engine PRIVATE kvactor::tair)
set_target_properties(example_tair_engine PROPERTIES CXX_STANDARD 17)
