cmake_minimum_required(VERSION 3.19)
project(kernelsight LANGUAGES CXX)

# The CUDA, CUPTI and NVTX headers come from NVIDIA's wheels. Nothing of NVIDIA's is linked.
find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import nvidia; print(*(path + '/cu13/include' for path in nvidia.__path__), sep=';')"
  OUTPUT_VARIABLE wheel_includes OUTPUT_STRIP_TRAILING_WHITESPACE)
find_path(cupti_include cupti_pmsampling.h PATHS ${wheel_includes} NO_DEFAULT_PATH REQUIRED)
find_package(Threads REQUIRED)

function(add_core name)
  add_library(${name} MODULE ${ARGN})
  set_target_properties(${name} PROPERTIES CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_compile_options(${name} PRIVATE -Wall -Wextra)
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_include_directories(${name} SYSTEM PRIVATE ${cupti_include})
  target_link_libraries(${name} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  # Callbacks and a thread outlive any dlclose by the driver or by NVTX.
  target_link_options(${name} PRIVATE -Wl,-z,nodelete)
  install(TARGETS ${name} DESTINATION kernelsight/record/lib)
endfunction()

file(GLOB_RECURSE collector CONFIGURE_DEPENDS collector/*.cpp)
add_core(kernelsight_collector ${collector})
# A launch passes through a dozen of its files, with caches that the program has just filled with its own code.
include(CheckIPOSupported)
check_ipo_supported(RESULT has_link_time_optimisation)
set_target_properties(kernelsight_collector PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${has_link_time_optimisation})
add_core(kernelsight_deep
  deep/counts.cpp deep/pass.cpp deep/plan.cpp deep/replay.cpp deep/stalls.cpp
  collector/collectives.cpp collector/find_cupti.cpp collector/host.cpp collector/nvtx.cpp collector/payload.cpp
  collector/xla.cpp)
add_core(kernelsight_sampler sampler/sampler.cpp)
add_core(kernelsight_nvperf sampler/nvperf.cpp)

# The collector traces with this CUPTI in place of an earlier one. It cannot be a dependency, since torch pins
# that package, nor a requirement of the build, which needs 13.0's headers.
set(shipped ${CMAKE_CURRENT_BINARY_DIR}/shipped)
set(shipped_version 13.5.76)
execute_process(
  COMMAND ${Python_EXECUTABLE} -m pip install --quiet --no-deps --upgrade --target ${shipped}
          nvidia-cuda-cupti==${shipped_version}
  COMMAND_ERROR_IS_FATAL ANY)
install(FILES ${shipped}/nvidia/cu13/lib/libcupti.so.13
              ${shipped}/nvidia_cuda_cupti-${shipped_version}.dist-info/licenses/LICENSE
        DESTINATION kernelsight/record/lib/cupti)
