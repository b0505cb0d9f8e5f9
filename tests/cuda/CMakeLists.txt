# The same program runs on a GPU and, with SPOOL_CUDA=HOST, on the stand-ins.

# The files that hold the gradient checks' records, compiled once more: see records.hpp.
set(records autograd/ops autograd/pointwise autograd/window layers/gradcheck layers/image layers/sequence)
list(TRANSFORM records REPLACE "(.+)" "${PROJECT_SOURCE_DIR}/tests/\\1_test.cpp")
set_source_files_properties(${records} PROPERTIES COMPILE_OPTIONS "-include;cuda/records.hpp")
add_library(cuda_records OBJECT ${records})
spool_link_test(cuda_records)
set_target_properties(cuda_records PROPERTIES EXPORT_COMPILE_COMMANDS OFF) # or clang-tidy would read them twice

add_executable(test_cuda records.cpp table_test.cpp training_test.cpp)
spool_link_test(test_cuda cuda_records spool::cuda)
add_test(NAME cuda COMMAND test_cuda --test-suite=cuda,gradcheck)
set_tests_properties(cuda PROPERTIES COST 1)

if(SPOOL_CUDA STREQUAL "HOST")
  target_sources(test_cuda PRIVATE host_test.cpp launch_test.cpp)
  if(TARGET spool::mpi)
    add_executable(test_cuda_ranks ranks_test.cpp)
    spool_link_test(test_cuda_ranks spool::cuda spool::mpi)
    add_test(NAME cuda_ranks COMMAND ${PROJECT_SOURCE_DIR}/scripts/ranks 2 $<TARGET_FILE:test_cuda_ranks>)
    set_tests_properties(cuda_ranks PROPERTIES TIMEOUT 300 ENVIRONMENT "LSAN_OPTIONS=detect_leaks=0;SPOOL_DEVICE=cuda")
  endif()
endif()
