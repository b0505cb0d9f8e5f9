# A user's project for the GPU. scripts/check-install gives it the unchanged LeNet of tests/install.
cmake_minimum_required(VERSION 3.22)
project(lenet CXX)

find_package(spool 0.3 REQUIRED COMPONENTS cuda)
add_executable(lenet lenet.cpp)
target_link_libraries(lenet PRIVATE spool::cuda)
