# What spool::spool is made of, beside the sources of formats.cmake, and how each part is optimized.

list(TRANSFORM SPOOL_FOLDERS APPEND /*.cpp OUTPUT_VARIABLE patterns)
file(GLOB_RECURSE sources RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS ${patterns})
list(FILTER sources EXCLUDE REGEX "^kernels/cuda/")
list(REMOVE_ITEM sources ${SPOOL_FORMAT_SOURCES})

# Not bundled: the kernels, whose speed hangs on what the compiler inlines; the callers of optional libraries, which a program then
# links only if it uses them; and the stand-ins, which alone depend on the options.
set(apart ${sources})
list(FILTER apart INCLUDE REGEX "^(kernels/cpu/.*|data/(csv|datasets|image|image_dataset)|training/callbacks/backup|io/left_out).cpp$")
list(REMOVE_ITEM sources ${apart})
spool_bundle(sources spool/)
list(APPEND sources ${apart})
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/ REGEX "^[^/]")
target_sources(spool PRIVATE ${sources})

get_target_property(sources spool SOURCES)
foreach(source IN LISTS sources)
  string(REPLACE "${PROJECT_BINARY_DIR}/bundles/" "" name ${source})
  string(REPLACE "${PROJECT_SOURCE_DIR}/" "" name ${name})
  if(name MATCHES "^(layers|plots|io/(keras|tensorboard|onnx/import|onnx/export))/"
     AND CMAKE_BUILD_TYPE MATCHES "^(Release)?$" AND NOT CMAKE_CONFIGURATION_TYPES)
    # These build graphs and configs, and loop over no elements. Optimized for size, they are 40% smaller.
    set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS -Os)
    set_property(SOURCE ${source} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
  elseif(NOT name MATCHES "^kernels/")
    # Only the kernels gain from -O3; the rest is smaller and builds sooner without it.
    set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS $<$<OR:$<CONFIG:Release>,$<CONFIG:>>:-O2>)
  endif()
endforeach()
# Otherwise GCC keeps a branch around each floating-point operation that a select may discard.
set_source_files_properties(${PROJECT_SOURCE_DIR}/kernels/cpu/simd/elementwise/arithmetic.cpp
                            PROPERTIES COMPILE_OPTIONS -fno-trapping-math SKIP_PRECOMPILE_HEADERS ON)
# The product's short loops are faster if none straddles two cache lines.
set_source_files_properties(${PROJECT_SOURCE_DIR}/kernels/cpu/simd/window/product.cpp
                            PROPERTIES COMPILE_OPTIONS -falign-loops=64)

# Under sanitizers the inner loops are too slow unoptimized, and take minutes to optimize with every check.
# So they are not unrolled, and leave the checking of their pointers to AddressSanitizer.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=")
  file(GLOB_RECURSE inner_loops ${PROJECT_SOURCE_DIR}/kernels/cpu/simd/*.cpp)
  set_source_files_properties(${inner_loops} PROPERTIES SKIP_PRECOMPILE_HEADERS ON
    COMPILE_OPTIONS "-O1;-fno-sanitize=null,alignment,pointer-overflow,object-size"
    COMPILE_DEFINITIONS "SPOOL_KEEP_LOOPS;HWY_BROKEN_EMU128=1;HWY_BROKEN_TARGETS=HWY_AVX3")
endif()
