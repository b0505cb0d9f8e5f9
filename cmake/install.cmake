# What `cmake --install` and `cpack` deliver. No installed file holds a path, so the whole may be moved.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/spool)
get_target_property(SPOOL_TYPE spool TYPE)

# Installs a library, the headers that `header` reaches, and the files that tell CMake and pkg-config of them.
function(spool_install target header)
  cmake_parse_arguments(PARSE_ARGV 2 pc "" "" "REQUIRES;LIBS")
  # Before 1.0, each minor version has its own binary interface.
  set_target_properties(${target} PROPERTIES VERSION ${PROJECT_VERSION}
                                             SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  install(TARGETS ${target} EXPORT ${target} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT ${target} NAMESPACE spool:: FILE ${target}-targets.cmake DESTINATION ${package_dir})
  install(SCRIPT ${PROJECT_SOURCE_DIR}/cmake/install_headers.cmake
          CODE "spool_install_headers([[${PROJECT_SOURCE_DIR}]] [[${CMAKE_INSTALL_INCLUDEDIR}]] ${header})"
          COMPONENT headers)

  file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  list(JOIN pc_REQUIRES " " pc_REQUIRES)
  list(JOIN pc_LIBS " " pc_LIBS)
  configure_file(cmake/spool.pc.in ${target}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${target}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

if(SPOOL_FMT_HEADER_ONLY)
  set(pc_cflags " -DFMT_HEADER_ONLY")
else()
  set(fmt fmt)
endif()
# A program that links the static library must link what that uses, too.
if(SPOOL_TYPE STREQUAL "STATIC_LIBRARY")
  list(TRANSFORM SPOOL_PLAIN_LIBRARIES PREPEND -l OUTPUT_VARIABLE flags)
  if(SPOOL_WITH_UNICODE AND NOT Iconv_IS_BUILT_IN)
    list(APPEND flags -liconv)
  endif()
  spool_install(spool spool.hpp REQUIRES xtensor ${fmt} libhwy ${SPOOL_PACKAGES} LIBS ${flags} -pthread)
else()
  spool_install(spool spool.hpp REQUIRES xtensor ${fmt})
endif()

if(TARGET spool_mpi)
  set_target_properties(spool_mpi PROPERTIES INSTALL_RPATH $ORIGIN)
  spool_install(spool_mpi distributed/world.hpp REQUIRES spool)
endif()

if(TARGET spool_cuda AND NOT SPOOL_CUDA STREQUAL "HOST")
  spool_install(spool_cuda kernels/cuda/cuda.hpp REQUIRES spool
                LIBS ${SPOOL_CUDA_LINK_FLAG} -lcudnn -lcublas -lnccl -lcudart)
  install(FILES cmake/find_nvidia.cmake DESTINATION ${package_dir})
endif()

configure_file(cmake/spool-config.cmake.in spool-config.cmake @ONLY)
write_basic_package_version_file(spool-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/spool-config.cmake ${PROJECT_BINARY_DIR}/spool-config-version.cmake
        DESTINATION ${package_dir})
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/spool)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ DEB)
  set(CPACK_PACKAGE_VENDOR "The spool authors")
  set(CPACK_PACKAGE_CONTACT ${CPACK_PACKAGE_VENDOR})
  set(CPACK_SYSTEM_NAME ${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_PACKAGE_NAME libspool-dev)
  set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS libopenmpi-dev)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/install --list
                  OUTPUT_VARIABLE packages OUTPUT_STRIP_TRAILING_WHITESPACE)
  string(REPLACE " " ";" packages "${packages}")
  string(JOIN ", " CPACK_DEBIAN_PACKAGE_DEPENDS ${packages} ${SPOOL_DEBIAN_PACKAGES})
  include(CPack)
endif()
