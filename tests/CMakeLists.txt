find_package(doctest REQUIRED)

file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support})
target_link_libraries(test_support PUBLIC spool::spool doctest::doctest)
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(test_support PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
# The time goes into the library's kernels, so optimizing the tests would only slow their build.
target_compile_options(test_support PUBLIC -O0)
spool_add_warnings(test_support)
spool_precompile_headers(test_support <doctest/doctest.h>)
set_source_files_properties(support/main.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
# These two loop over every element.
set_source_files_properties(support/check.cpp support/oracle.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -O2)

function(spool_link_test program)
  target_link_libraries(${program} PRIVATE test_support ${ARGN})
  target_precompile_headers(${program} REUSE_FROM test_support)
  spool_add_warnings(${program})
endfunction()

function(spool_add_test_program folder)
  file(GLOB_RECURSE sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS ${folder}/*.cpp)
  spool_bundle(sources "")
  add_executable(test_${folder} ${sources})
  spool_link_test(test_${folder} ${ARGN})
endfunction()

# The tests need every format but this one, whose library conda-forge lacks.
if(NOT SPOOL_WITH_BMP)
  set(filter --test-case-exclude=*BMP*)
endif()

# One program for each folder of the library that has tests of its own, one that replaces the allocator, and one without RTTI.
foreach(folder IN LISTS SPOOL_FOLDERS ITEMS allocation no_rtti)
  if(NOT EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder})
    continue()
  endif()
  spool_add_test_program(${folder})
  add_test(NAME ${folder} COMMAND test_${folder} ${filter} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
endforeach()

set_tests_properties(autograd training io PROPERTIES COST 1)  # the longest start first

target_compile_options(test_no_rtti PRIVATE -fno-rtti)
set_target_properties(test_no_rtti PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=[a-z,]*vptr")
  # That check takes an object without RTTI for a broken one, and lld refuses AddressSanitizer's two copies of a type's record.
  target_compile_options(test_no_rtti PRIVATE -fno-sanitize=vptr)
  target_link_options(test_no_rtti PRIVATE -fuse-ld=bfd)
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/no_vptr.txt "vptr:*\n")
  set_tests_properties(no_rtti PROPERTIES ENVIRONMENT UBSAN_OPTIONS=suppressions=${CMAKE_CURRENT_BINARY_DIR}/no_vptr.txt)
endif()

# One test uses HDF5 as a host program would.
target_include_directories(test_io PRIVATE ${SPOOL_HDF5_INCLUDE_DIRS})
target_link_libraries(test_io PRIVATE $<LINK_ONLY:PkgConfig::SPOOL_PACKAGES>)

if(TARGET spool::mpi)
  spool_add_test_program(distributed spool::mpi)
  foreach(ranks IN ITEMS 2 3)
    add_test(NAME distributed_${ranks} COMMAND ${PROJECT_SOURCE_DIR}/scripts/ranks ${ranks} $<TARGET_FILE:test_distributed>)
    # Open MPI leaks what it allocates at its start.
    set_tests_properties(distributed_${ranks} PROPERTIES TIMEOUT 300 ENVIRONMENT LSAN_OPTIONS=detect_leaks=0)
  endforeach()
  spool_add_test_program(mpi_threads spool::mpi MPI::MPI_CXX)
  foreach(case IN ITEMS single funneled worker)
    add_test(NAME mpi_${case} COMMAND ${PROJECT_SOURCE_DIR}/scripts/ranks 2 $<TARGET_FILE:test_mpi_threads> -tc=${case}:*)
    set_tests_properties(mpi_${case} PROPERTIES TIMEOUT 60 ENVIRONMENT LSAN_OPTIONS=detect_leaks=0
                                                FAIL_REGULAR_EXPRESSION "test cases: +0 ")
  endforeach()
endif()

if(TARGET spool::cuda)
  add_subdirectory(cuda)
endif()

# spool's side of scripts/test-keras.
file(GLOB peers RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS */partner.cpp)
list(TRANSFORM peers REPLACE "/.*" "")
foreach(peer IN LISTS peers)
  add_executable(${peer}_partner EXCLUDE_FROM_ALL ${peer}/partner.cpp)
  target_link_libraries(${peer}_partner PRIVATE spool::spool)
  target_compile_options(${peer}_partner PRIVATE -O0)
  spool_add_warnings(${peer}_partner)
endforeach()

add_subdirectory(fuzz)
