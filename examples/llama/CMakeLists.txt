# cmake -S examples/llama -B build/llama -DTExpr_DIR="$(texpr --cmake-dir)" && cmake --build build/llama
cmake_minimum_required(VERSION 3.20)
project(llama CXX)

set(SIZES "C=576,F=1536,H=9,G=3,D=64,V=49152" CACHE STRING "The model's sizes. Given another model, the program prints its own.")
set(DEFINES "" CACHE STRING "Other constants of llama.texpr, such as PAGE=128")
set(ARCH "sm_80;sm_90a" CACHE STRING "The GPUs to build for")
string(REPLACE "," ";" sizes "${SIZES}")

find_package(TExpr REQUIRED)
texpr_add_library(kernels SOURCES llama.texpr DEFINES ${sizes} ${DEFINES} ARCH ${ARCH})

add_executable(llama main.cpp)
target_compile_features(llama PRIVATE cxx_std_17)
target_compile_definitions(llama PRIVATE SIZES="${SIZES}")
target_link_libraries(llama PRIVATE kernels ${CMAKE_DL_LIBS})
