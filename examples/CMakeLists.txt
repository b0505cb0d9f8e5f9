find_package(CLI11 REQUIRED)

add_library(example_support STATIC support/example.cpp)
target_link_libraries(example_support PUBLIC spool::spool PRIVATE CLI11::CLI11)
# The time goes into the library's kernels, so optimizing the examples would only slow their build.
target_compile_options(example_support PUBLIC -O0)
spool_add_warnings(example_support)

# One program for each source.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
if(NOT TARGET spool::mpi)
  list(FILTER sources EXCLUDE REGEX "_mpi.cpp$")
endif()
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE example_support)
  if(name MATCHES "_mpi$")
    target_link_libraries(${name} PRIVATE spool::mpi)
  endif()
  spool_add_warnings(${name})
endforeach()
