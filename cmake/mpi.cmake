# The optional spool::mpi target, made of distributed/.

option(SPOOL_WITH_MPI "Build spool::mpi if MPI is found" ${PROJECT_IS_TOP_LEVEL})
if(NOT SPOOL_WITH_MPI)
  return()
endif()
set(MPI_CXX_SKIP_MPICXX ON) # spool uses MPI's C interface
find_package(MPI QUIET COMPONENTS CXX)
if(NOT MPI_CXX_FOUND)
  message(STATUS "MPI was not found, so there is no spool::mpi; `scripts/install mpi` installs it")
  return()
endif()

add_library(spool_mpi ${PROJECT_SOURCE_DIR}/distributed/world.cpp)
add_library(spool::mpi ALIAS spool_mpi)
target_link_libraries(spool_mpi PUBLIC spool::spool PRIVATE MPI::MPI_CXX)
set_target_properties(spool_mpi PROPERTIES EXPORT_NAME mpi POSITION_INDEPENDENT_CODE ON DEFINE_SYMBOL "")
spool_add_warnings(spool_mpi -Wconversion)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/distributed ${PROJECT_BINARY_DIR}/include/spool/distributed SYMBOLIC)
