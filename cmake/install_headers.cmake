# Runs at install time. A header is public if spool.hpp includes it, directly or not, so no list can go stale.

function(spool_install_headers root destination)
  cmake_path(ABSOLUTE_PATH destination BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
  set(headers ${ARGN})
  set(waiting ${ARGN})
  while(waiting)
    list(POP_FRONT waiting header)
    cmake_path(GET header PARENT_PATH folder)
    file(INSTALL "${root}/${header}" DESTINATION "${destination}/spool/${folder}")

    file(STRINGS "${root}/${header}" included REGEX "^#include \"spool/")
    list(TRANSFORM included REPLACE "^#include \"spool/([^\"]+)\".*" "\\1")
    list(REMOVE_ITEM included ${headers})
    list(APPEND headers ${included})
    list(APPEND waiting ${included})
  endwhile()
  set(CMAKE_INSTALL_MANIFEST_FILES "${CMAKE_INSTALL_MANIFEST_FILES}" PARENT_SCOPE)
endfunction()
