# The spool::spool target, and what spool's other targets share with it.

function(spool_add_warnings target)
  if(SPOOL_STRICT)
    target_compile_options(${target} PRIVATE -Wall -Wextra -Werror ${ARGN})
  endif()
endfunction()

# Reading these headers is half the work of compiling most files.
function(spool_precompile_headers target)
  target_precompile_headers(${target} PRIVATE <algorithm> <cmath> <filesystem> <functional> <map> <memory> <optional>
                            <span> <string> <variant> <vector> <fmt/format.h> <fmt/ranges.h> ${ARGN})
endfunction()

# Replaces a list of sources by one file for each of their folders, which includes them as `prefix` and their path. They then
# share their headers and templates, and compile in a third of the time, but must not share the name of a helper.
function(spool_bundle list_name prefix)
  if(NOT SPOOL_BUNDLE)
    return()
  endif()
  list(TRANSFORM ${list_name} REPLACE "/[^/]*$" "" OUTPUT_VARIABLE folders)
  list(REMOVE_DUPLICATES folders)
  foreach(folder IN LISTS folders)
    set(lines ${${list_name}})
    list(FILTER lines INCLUDE REGEX "^${folder}/[^/]*$")
    list(TRANSFORM lines REPLACE ".+" "#include \"${prefix}\\0\"")
    list(JOIN lines "\n" text)
    file(CONFIGURE OUTPUT bundles/${folder}/all.cpp CONTENT "${text}\n")
  endforeach()
  list(TRANSFORM folders REPLACE ".+" "${CMAKE_CURRENT_BINARY_DIR}/bundles/\\0/all.cpp")
  set(${list_name} ${folders} PARENT_SCOPE)
endfunction()

add_library(spool)
add_library(spool::spool ALIAS spool)
target_compile_features(spool PUBLIC cxx_std_20)
spool_add_warnings(spool -Wconversion)
spool_precompile_headers(spool)
set_target_properties(spool PROPERTIES POSITION_INDEPENDENT_CODE ON DEFINE_SYMBOL "")
target_compile_options(spool PRIVATE -fno-semantic-interposition)
# So that a program linked with --gc-sections keeps only what it uses.
target_compile_options(spool PRIVATE -ffunction-sections -fdata-sections)
# The workers live until the process ends, so dlclose must leave their code in place.
if(BUILD_SHARED_LIBS AND NOT APPLE)
  target_link_options(spool PRIVATE LINKER:-z,nodelete)
endif()
# A project that names no build type has not asked for kernels that are many times slower.
target_compile_options(spool PRIVATE $<$<CONFIG:>:-O3>)

# Headers sit beside their sources. Links put them under spool/, so that no bare folder name such as
# "data" reaches a user's include path.
set(include_root ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${include_root}/spool)
foreach(entry IN LISTS SPOOL_FOLDERS ITEMS spool.hpp)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${entry} ${include_root}/spool/${entry} SYMBOLIC)
endforeach()
target_include_directories(spool PUBLIC $<BUILD_INTERFACE:${include_root}>)
