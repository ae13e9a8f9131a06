find_package(Threads REQUIRED)

add_library(texpr_sim MODULE atomics.c clocks.c memory.c order.c rounding.c shadow.c)
target_link_libraries(texpr_sim PRIVATE m)
# rounding.c changes the rounding mode, which the optimiser must not assume.
set_source_files_properties(rounding.c PROPERTIES COMPILE_OPTIONS "-frounding-math;-ffp-contract=off")

# One file named as the driver is: a wheel cannot hold the links that SOVERSION would make.
add_library(texpr_sim_driver MODULE libcuda.c)
set_target_properties(texpr_sim_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1)
target_link_options(texpr_sim_driver PRIVATE -Wl,-soname,libcuda.so.1)
target_link_libraries(texpr_sim_driver PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

add_executable(texpr_sim_host host.c)
target_link_libraries(texpr_sim_host PRIVATE ${CMAKE_DL_LIBS})

foreach(target texpr_sim texpr_sim_driver texpr_sim_host)
  target_compile_features(${target} PRIVATE c_std_11)
  target_compile_options(${target} PRIVATE -O3 -Wall -Wextra)
  install(TARGETS ${target} DESTINATION texpr_mlir/_gen/sim)
endforeach()
