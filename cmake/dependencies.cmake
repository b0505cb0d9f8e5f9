# Every library comes from the system. Only xtensor, xtl and fmt appear in public headers.

option(SPOOL_FMT_HEADER_ONLY "Use fmt's headers alone, as where libfmt was built for another standard library" OFF)
find_package(xtensor REQUIRED)
find_package(fmt REQUIRED)
target_link_libraries(spool PUBLIC xtensor xtl $<IF:$<BOOL:${SPOOL_FMT_HEADER_ONLY}>,fmt::fmt-header-only,fmt::fmt>)

find_package(nlohmann_json REQUIRED)
find_package(FastFloat REQUIRED)
target_link_libraries(spool PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> $<BUILD_INTERFACE:FastFloat::fast_float>)

find_package(hwy REQUIRED)
find_package(Threads REQUIRED)
target_link_libraries(spool PRIVATE hwy::hwy Threads::Threads)

# Where these have CMake packages at all, they ask for more: libzip's for its tools, and HDF5's for a C compiler.
find_package(PkgConfig REQUIRED)
set(SPOOL_PACKAGES zlib)
include(${CMAKE_CURRENT_LIST_DIR}/formats.cmake)
pkg_check_modules(SPOOL_PACKAGES REQUIRED IMPORTED_TARGET ${SPOOL_PACKAGES})
# The target would show their headers to every source.
target_link_libraries(spool PRIVATE "$<BUILD_INTERFACE:${SPOOL_PACKAGES_LINK_LIBRARIES}>" $<INSTALL_INTERFACE:PkgConfig::SPOOL_PACKAGES>)
pkg_check_modules(SPOOL_ZLIB REQUIRED QUIET IMPORTED_TARGET zlib)
target_link_libraries(spool PRIVATE $<BUILD_INTERFACE:PkgConfig::SPOOL_ZLIB>)

foreach(name IN LISTS SPOOL_PLAIN_LIBRARIES)
  find_library(SPOOL_${name}_LIBRARY ${name} REQUIRED)
  target_link_libraries(spool PRIVATE $<BUILD_INTERFACE:${SPOOL_${name}_LIBRARY}> $<INSTALL_INTERFACE:-l${name}>)
endforeach()
if(SPOOL_WITH_UNICODE)
  find_package(Iconv REQUIRED)
  target_link_libraries(spool PRIVATE Iconv::Iconv)
endif()

# The kernels keep vectors in arrays, which the length-agnostic sets forbid; Arm uses NEON. Of the x86
# sets, AVX-512, AVX2 and SSE4 are built: the others, which grow with each Highway, add nothing that the kernels use.
target_compile_definitions(spool PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_ARCH_X86?~(HWY_AVX3|HWY_AVX2|HWY_SSE4|HWY_EMU128|HWY_SCALAR):HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")
