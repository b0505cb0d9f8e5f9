find_package(benchmark REQUIRED)

add_executable(bench_kernels kernels.cpp peak.cpp)
target_include_directories(bench_kernels PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(bench_kernels PRIVATE spool::spool hwy::hwy benchmark::benchmark)
target_compile_definitions(bench_kernels PRIVATE $<TARGET_PROPERTY:spool,COMPILE_DEFINITIONS>)
spool_add_warnings(bench_kernels)

add_executable(bench_ops ops.cpp)
target_link_libraries(bench_ops PRIVATE spool::spool)
spool_add_warnings(bench_ops)

add_executable(bench_network network.cpp)
target_link_libraries(bench_network PRIVATE spool::spool)
spool_add_warnings(bench_network)

add_executable(bench_images images.cpp)
target_link_libraries(bench_images PRIVATE spool::spool)
spool_add_warnings(bench_images)
