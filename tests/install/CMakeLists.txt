# A user's project, which scripts/check-install copies out of the checkout and builds in each way.
cmake_minimum_required(VERSION 3.22)
project(lenet CXX)

# Naming spool's build folder is not needed, but lets these builds share the compiler cache with spool's own.
set(spool_build ${PROJECT_SOURCE_DIR}/spool/build/release)

if(SPOOL_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(spool GIT_REPOSITORY ${SPOOL_GIT_URL} GIT_TAG main
                       SOURCE_DIR ${PROJECT_SOURCE_DIR}/spool BINARY_DIR ${spool_build}
                       PATCH_COMMAND ${CMAKE_COMMAND} -E make_directory ${spool_build})
  FetchContent_MakeAvailable(spool)
elseif(EXISTS ${PROJECT_SOURCE_DIR}/spool)
  add_subdirectory(spool ${spool_build})
else()
  find_package(spool 0.3 REQUIRED COMPONENTS ${COMPONENTS})
endif()

set(PROGRAMS lenet predict CACHE STRING "The sources to build")
foreach(name IN LISTS PROGRAMS)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE spool::spool)
endforeach()

if(TARGET spool::mpi)
  add_executable(ranks ranks.cpp)
  target_link_libraries(ranks PRIVATE spool::mpi)
endif()
