# The optional spool::cuda target, made of kernels/cuda/.

set(SPOOL_CUDA OFF CACHE STRING "ON builds spool::cuda. HOST builds it on the tests' stand-ins, to run without a GPU")
if(NOT SPOOL_CUDA)
  return()
elseif(NOT SPOOL_CUDA STREQUAL "HOST")
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90) # From Turing to Hopper; the driver compiles the last for newer GPUs
  endif()
  enable_language(CUDA)
endif()

file(GLOB calls CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cpp)
file(GLOB loops CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/loops/*.cpp)

# No program names a symbol of this library, so the linker is told to want the one that registers it. It is always
# static, since a linker may drop a shared library that nothing calls.
set(SPOOL_CUDA_LINK_FLAG -Wl,--undefined=spool_cuda_is_registered)
add_library(spool_cuda STATIC ${calls})
add_library(spool::cuda ALIAS spool_cuda)
target_link_libraries(spool_cuda PUBLIC spool::spool)
target_link_options(spool_cuda INTERFACE ${SPOOL_CUDA_LINK_FLAG})
set_target_properties(spool_cuda PROPERTIES EXPORT_NAME cuda POSITION_INDEPENDENT_CODE ON)
target_compile_options(spool_cuda PRIVATE $<$<AND:$<COMPILE_LANGUAGE:CXX>,$<OR:$<CONFIG:Release>,$<CONFIG:>>>:-O2>)

if(SPOOL_CUDA STREQUAL "HOST")
  set(stand_ins ${PROJECT_SOURCE_DIR}/tests/cuda/host)
  file(GLOB stand_in_sources CONFIGURE_DEPENDS ${stand_ins}/*.cpp)
  target_sources(spool_cuda PRIVATE ${loops} ${stand_in_sources})
  target_include_directories(spool_cuda SYSTEM PUBLIC ${stand_ins})
  spool_add_warnings(spool_cuda)
  spool_precompile_headers(spool_cuda)
  return()
endif()

find_package(CUDAToolkit 13 REQUIRED)
target_link_libraries(spool_cuda PRIVATE CUDA::cudart CUDA::cublas)
include(${CMAKE_CURRENT_LIST_DIR}/find_nvidia.cmake)
foreach(name IN ITEMS cudnn nccl)
  find_path(SPOOL_${name}_INCLUDE_DIR ${name}.h HINTS ${CUDAToolkit_INCLUDE_DIRS} REQUIRED)
  target_include_directories(spool_cuda SYSTEM PRIVATE ${SPOOL_${name}_INCLUDE_DIR})
  spool_find_nvidia(${name} REQUIRED)
  target_link_libraries(spool_cuda PRIVATE spool::${name})
endforeach()

# Most of nvcc's time goes into the headers, so it reads the loops as one file.
list(TRANSFORM loops REPLACE "(.+)" "#include \"\\1\"\n")
string(JOIN "" includes ${loops})
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/cuda_loops.cu CONTENT "${includes}")
target_sources(spool_cuda PRIVATE ${PROJECT_BINARY_DIR}/cuda_loops.cu)
set_target_properties(spool_cuda PROPERTIES CUDA_RUNTIME_LIBRARY None)
# Without fused multiply-adds, the loops round as they do on the host.
set(flags -std=c++20 --extended-lambda --expt-relaxed-constexpr --fmad=false)
if(fmt_VERSION VERSION_LESS 10)
  list(APPEND flags -DFMT_USE_CONSTEXPR=1) # It turns that off for nvcc, and then does not compile as C++20
endif()
set(warnings $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wconversion -Werror> $<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>)
target_compile_options(spool_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>" "$<$<BOOL:${SPOOL_STRICT}>:${warnings}>")
