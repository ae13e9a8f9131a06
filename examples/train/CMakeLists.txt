# cmake -S examples/train -B build/train -DTExpr_DIR="$(texpr --cmake-dir)" && cmake --build build/train
cmake_minimum_required(VERSION 3.20)
project(train CXX)

set(LAYERS 4 CACHE STRING "The model's layers")
set(HEADS 4 CACHE STRING "Its heads")
set(HEAD 64 CACHE STRING "The channels of each head")
set(CONTEXT 128 CACHE STRING "The bytes of each sample")
set(BATCH 32 CACHE STRING "The samples of each step")
set(ARCH "sm_80;sm_90a" CACHE STRING "The GPUs to build for")
set(SIZES LAYERS=${LAYERS} HEADS=${HEADS} HEAD=${HEAD} CONTEXT=${CONTEXT} BATCH=${BATCH})

find_package(TExpr REQUIRED)
texpr_add_library(kernels SOURCES train.texpr DEFINES ${SIZES} ARCH ${ARCH})

add_executable(train main.cpp)
target_compile_features(train PRIVATE cxx_std_17)
target_compile_definitions(train PRIVATE ${SIZES})
target_link_libraries(train PRIVATE kernels ${CMAKE_DL_LIBS})
