find_package(benchmark REQUIRED)

add_executable(bench_kernels kernels.cpp peak.cpp)
target_include_directories(bench_kernels PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(bench_kernels PRIVATE spool::spool hwy::hwy benchmark::benchmark)
target_compile_definitions(bench_kernels PRIVATE $<TARGET_PROPERTY:spool,COMPILE_DEFINITIONS>)
spool_add_warnings(bench_kernels)

foreach(name IN ITEMS growth images network ops)
  add_executable(bench_${name} ${name}.cpp)
  target_link_libraries(bench_${name} PRIVATE spool::spool)
  spool_add_warnings(bench_${name})
endforeach()

if(TARGET spool::mpi)
  add_executable(bench_mpi mpi.cpp)
  target_link_libraries(bench_mpi PRIVATE spool::mpi)
  spool_add_warnings(bench_mpi)
endif()
