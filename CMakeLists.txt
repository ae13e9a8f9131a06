# Builds the texpr dialect against the MLIR and LLVM wheels, and the simulator's native parts.
cmake_minimum_required(VERSION 3.20)
project(texpr C CXX)

# The wheels' own CMake packages name paths of the machine that built them, so find_package(MLIR) cannot be used.
find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import importlib.metadata as m; print(m.distribution('xtc-mlir-dev').locate_file(''), end='')"
  OUTPUT_VARIABLE SITE COMMAND_ERROR_IS_FATAL ANY)

set(DIALECT ${CMAKE_SOURCE_DIR}/dialect)
file(GLOB RECORDS CONFIGURE_DEPENDS ${DIALECT}/*.td)

function(tablegen output)
  add_custom_command(
    OUTPUT ${CMAKE_BINARY_DIR}/${output} DEPENDS ${RECORDS} VERBATIM
    COMMAND ${SITE}/mlir/bin/mlir-tblgen -I${SITE}/mlir/include -I${DIALECT} ${DIALECT}/TExpr.td ${ARGN}
            -o ${CMAKE_BINARY_DIR}/${output})
  set(GENERATED ${GENERATED} ${CMAKE_BINARY_DIR}/${output} PARENT_SCOPE)
endfunction()

tablegen(Dialect.h.inc -gen-dialect-decls)
tablegen(Dialect.cpp.inc -gen-dialect-defs)
tablegen(Enums.h.inc -gen-enum-decls)
tablegen(Enums.cpp.inc -gen-enum-defs)
tablegen(Ops.h.inc -gen-op-decls)
tablegen(Ops.cpp.inc -gen-op-defs)
tablegen(_ops_gen.py -gen-python-op-bindings -bind-dialect=texpr)
tablegen(_enum_gen.py -gen-python-enum-bindings)

# The specs of named ops go through the language's own parser, and come out as tables for C++ and for Python.
file(GLOB PARSER CONFIGURE_DEPENDS ${CMAKE_SOURCE_DIR}/python/texpr_mlir/frontend/syntax/*.*)
set(SPECS ${CMAKE_BINARY_DIR}/Specs.inc ${CMAKE_BINARY_DIR}/_specs_gen.py)
add_custom_command(
  OUTPUT ${SPECS} DEPENDS ${RECORDS} ${PARSER} ${DIALECT}/generate_specs.py VERBATIM
  COMMAND ${SITE}/llvm/bin/llvm-tblgen --dump-json -I${SITE}/mlir/include -I${DIALECT} ${DIALECT}/TExpr.td
          -o ${CMAKE_BINARY_DIR}/records.json
  COMMAND ${Python_EXECUTABLE} -B ${DIALECT}/generate_specs.py ${CMAKE_BINARY_DIR}/records.json ${DIALECT}
          ${CMAKE_BINARY_DIR})

add_library(TExpr MODULE ${DIALECT}/TExpr.cpp ${SPECS} ${GENERATED})
target_compile_features(TExpr PRIVATE cxx_std_17)
target_include_directories(TExpr SYSTEM PRIVATE ${CMAKE_BINARY_DIR} ${SITE}/mlir/include ${SITE}/llvm/include)
# These must match the wheels, which are built with assertions.
target_compile_options(TExpr PRIVATE -fno-rtti -fno-exceptions -UNDEBUG -O1)
# The Python bindings hold their own copy of MLIR. Linking libMLIR.so would bring in a second one.
target_link_directories(TExpr PRIVATE ${SITE}/mlir/_mlir_libs ${SITE}/llvm/lib)
target_link_libraries(TExpr PRIVATE MLIRPythonCAPI LLVM)
target_link_options(TExpr PRIVATE -Wl,-z,defs)
set_target_properties(TExpr PROPERTIES SKIP_BUILD_RPATH ON VISIBILITY_INLINES_HIDDEN ON)

install(TARGETS TExpr DESTINATION texpr_mlir/_gen)
install(FILES ${CMAKE_BINARY_DIR}/_ops_gen.py ${CMAKE_BINARY_DIR}/_enum_gen.py ${CMAKE_BINARY_DIR}/_specs_gen.py
        DESTINATION texpr_mlir/_gen)

add_subdirectory(python/texpr_mlir/sim/native)

# An editable install runs from the sources, which no installer compiles. Where Python may not write bytecode, every
# command would compile them again, which takes as long as checking a program does.
if(SKBUILD_STATE STREQUAL "editable")
  execute_process(COMMAND ${Python_EXECUTABLE} -m compileall -q ${CMAKE_SOURCE_DIR}/python)
endif()
