find_package(CLI11 REQUIRED)

add_library(example_support STATIC support/example.cpp)
target_link_libraries(example_support PUBLIC spool::spool PRIVATE CLI11::CLI11)
# The time goes into the library's kernels, so optimizing the examples would only slow their build.
target_compile_options(example_support PUBLIC -O0)
spool_add_warnings(example_support)

# What `embed` loads: spool behind C functions, which are all that it exports. spool's workers live until the
# process ends, so dlclose must leave their code in place.
add_library(classifier SHARED plugin/classifier.cpp)
target_link_libraries(classifier PRIVATE spool::spool)
target_compile_options(classifier PRIVATE -O0)
target_link_options(classifier PRIVATE LINKER:-z,nodelete LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/plugin/exports.map)
spool_add_warnings(classifier)

# One program for each source.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
if(NOT TARGET spool::mpi)
  list(FILTER sources EXCLUDE REGEX "_mpi.cpp$")
endif()
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  if(name STREQUAL "embed")
    target_link_libraries(embed PRIVATE classifier Threads::Threads)
    target_compile_features(embed PRIVATE cxx_std_20)
  else()
    target_link_libraries(${name} PRIVATE example_support)
  endif()
  if(name MATCHES "_mpi$")
    target_link_libraries(${name} PRIVATE spool::mpi)
  endif()
  spool_add_warnings(${name})
endforeach()
