# Every library comes from the system. Only xtensor, xtl and fmt appear in public headers.

find_package(xtl REQUIRED)
find_package(xtensor REQUIRED)
find_package(fmt REQUIRED)
target_link_libraries(spool PUBLIC xtensor xtl fmt::fmt)

find_package(Threads REQUIRED)
find_package(hwy REQUIRED)
target_link_libraries(spool PRIVATE Threads::Threads hwy::hwy)
# The kernels keep vectors in arrays, which the length-agnostic sets forbid; Arm uses NEON. Of the x86
# sets, AVX-512, AVX2 and SSE4 are built: the others add nothing that the kernels use.
target_compile_definitions(spool PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_AVX3_DL|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")

# Debian's CMake package for libzip needs its command-line tools, and the others have none.
find_package(PkgConfig REQUIRED)
pkg_check_modules(SPOOL_FILE_LIBRARIES REQUIRED IMPORTED_TARGET zlib libzip libturbojpeg spng libexif)
find_path(SPOOL_CSV_INCLUDE_DIR csv.h REQUIRED)
find_library(SPOOL_CSV_LIBRARY csv REQUIRED)
# utf8proc's pkg-config file would add a macro that is meant for its own build.
find_path(SPOOL_UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(SPOOL_UTF8PROC_LIBRARY utf8proc REQUIRED)
target_include_directories(spool SYSTEM PRIVATE ${SPOOL_CSV_INCLUDE_DIR} ${SPOOL_UTF8PROC_INCLUDE_DIR})
find_package(Iconv REQUIRED)
target_link_libraries(spool PRIVATE PkgConfig::SPOOL_FILE_LIBRARIES ${SPOOL_CSV_LIBRARY} ${SPOOL_UTF8PROC_LIBRARY}
                                    Iconv::Iconv)

find_package(nlohmann_json REQUIRED)
find_package(HDF5 REQUIRED COMPONENTS C)
target_link_libraries(spool PRIVATE nlohmann_json::nlohmann_json HDF5::HDF5)
