# cmake -S examples/gpt2 -B build/gpt2 -DTExpr_DIR="$(texpr --cmake-dir)" && cmake --build build/gpt2
cmake_minimum_required(VERSION 3.20)
project(gpt2 CXX)

set(HEADS 12 CACHE STRING "The model's heads, of 64 channels each: 12 in GPT-2 small, and 16, 20 or 25 in the others")
set(ARCH "sm_80;sm_90a" CACHE STRING "The GPUs to build for")

find_package(TExpr REQUIRED)
texpr_add_library(kernels SOURCES gpt2.texpr DEFINES H=${HEADS} ARCH ${ARCH})

add_executable(gpt2 main.cpp)
target_compile_features(gpt2 PRIVATE cxx_std_17)
target_compile_definitions(gpt2 PRIVATE HEADS=${HEADS})
target_link_libraries(gpt2 PRIVATE kernels ${CMAKE_DL_LIBS})
