cmake_minimum_required(VERSION 3.22)
project(spool VERSION 0.1.0 DESCRIPTION "Convolutional networks for C++ programs" LANGUAGES C CXX)

option(SPOOL_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(SPOOL_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(SPOOL_BUILD_BENCHMARKS "Build the benchmarks" OFF)
option(SPOOL_STRICT "Compile spool's own code with its full warnings, as errors" OFF)
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

# Each folder may include only itself and those before it.
set(SPOOL_FOLDERS tensor kernels autograd layers optim losses metrics data models plots)

include(cmake/library.cmake)
include(cmake/dependencies.cmake)
include(cmake/mpi.cmake)

if(SPOOL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  list(JOIN SPOOL_FOLDERS "," folders)
  add_test(NAME include_order COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DFOLDERS=${folders}
                                      -P ${PROJECT_SOURCE_DIR}/cmake/check_includes.cmake)
endif()
if(SPOOL_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(SPOOL_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
