cmake_minimum_required(VERSION 3.20)
project(classify CXX)

find_package(TExpr REQUIRED)
texpr_add_library(model SOURCES "${MODEL}" ARCH sm_90a)

add_executable(classify main.cpp)
target_link_libraries(classify PRIVATE model ${CMAKE_DL_LIBS})
