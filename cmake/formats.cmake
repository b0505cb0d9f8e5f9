# The libraries that only some files need. A row gives an option, the sources that call the library, and the library:
# by its PACKAGES for pkg-config, as a plain LIBRARY with a header of the same name, or as only a HEADER.
# Where the option is off, io/left_out.cpp stands in for those sources. scripts/install reads the DEBIAN names.

option(SPOOL_ALL_FORMATS "The default of each format's SPOOL_WITH_ option" ON)

function(spool_format name purpose)
  cmake_parse_arguments(PARSE_ARGV 2 row "" "LIBRARY;HEADER" "SOURCES;PACKAGES;DEBIAN")
  option(SPOOL_WITH_${name} "For ${purpose}" ${SPOOL_ALL_FORMATS})
  set_property(SOURCE io/left_out.cpp APPEND PROPERTY COMPILE_DEFINITIONS SPOOL_WITH_${name}=$<BOOL:${SPOOL_WITH_${name}}>)
  set(SPOOL_FORMAT_SOURCES ${SPOOL_FORMAT_SOURCES} ${row_SOURCES} PARENT_SCOPE)
  if(NOT SPOOL_WITH_${name})
    return()
  endif()

  if(row_PACKAGES)
    pkg_check_modules(SPOOL_${name} QUIET ${row_PACKAGES})
    set(found ${SPOOL_${name}_FOUND})
  else()
    find_path(SPOOL_${name}_INCLUDE_DIRS NAMES ${row_HEADER} ${row_LIBRARY}.h)
    set(found ${SPOOL_${name}_INCLUDE_DIRS})
  endif()
  if(NOT found)
    list(JOIN row_DEBIAN " " wanted)
    message(FATAL_ERROR "For ${purpose} spool needs what Debian calls ${wanted}. "
                        "Install that, or pass -DSPOOL_WITH_${name}=OFF.")
  endif()

  # Only these sources see the library, so the others compile alike under any options.
  file(GLOB sources CONFIGURE_DEPENDS ${row_SOURCES})
  target_sources(spool PRIVATE ${sources})
  set(folders ${SPOOL_${name}_INCLUDE_DIRS})
  list(REMOVE_ITEM folders "" ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
  list(TRANSFORM folders PREPEND -isystem)
  set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS ${folders} ${SPOOL_${name}_CFLAGS_OTHER})
  set_property(SOURCE ${sources} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
  set(SPOOL_PACKAGES ${SPOOL_PACKAGES} ${row_PACKAGES} PARENT_SCOPE)
  set(SPOOL_PLAIN_LIBRARIES ${SPOOL_PLAIN_LIBRARIES} ${row_LIBRARY} PARENT_SCOPE)
  set(SPOOL_DEBIAN_PACKAGES ${SPOOL_DEBIAN_PACKAGES} ${row_DEBIAN} PARENT_SCOPE)
endfunction()

spool_format(HDF5 "Keras's files" SOURCES io/keras/hdf5.cpp PACKAGES hdf5 DEBIAN libhdf5-dev)
spool_format(ZIP ".keras and .npz files" SOURCES data/files/zip.cpp PACKAGES libzip DEBIAN libzip-dev)
spool_format(PROTOBUF "ONNX and TensorBoard" SOURCES io/onnx/wire.cpp PACKAGES protobuf-lite DEBIAN libprotobuf-dev)
spool_format(ISAL "TensorBoard's checksums" SOURCES io/tensorboard/checksum.cpp PACKAGES libisal DEBIAN libisal-dev)
spool_format(JPEG "JPEG images" SOURCES data/image/jpeg.cpp PACKAGES libjpeg DEBIAN libjpeg-dev)
spool_format(PNG "PNG images" SOURCES data/image/png.cpp LIBRARY png DEBIAN libpng-dev)
spool_format(TIFF "TIFF images" SOURCES data/image/tiff.cpp PACKAGES libtiff-4 DEBIAN libtiff-dev)
spool_format(WEBP "WebP images" SOURCES data/image/webp.cpp PACKAGES libwebp libwebpdemux DEBIAN libwebp-dev)
spool_format(BMP "BMP images" SOURCES data/image/bmp.cpp HEADER stb/stb_image.h DEBIAN libstb-dev)
spool_format(EXIF "images with EXIF data" SOURCES data/image/exif.cpp PACKAGES libexif DEBIAN libexif-dev)
spool_format(UNICODE "text beyond ASCII" SOURCES data/files/unicode.cpp LIBRARY utf8proc DEBIAN libutf8proc-dev)
