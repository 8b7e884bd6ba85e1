# Builds the C example against an installed clgemm. See docs/c-api.md.
cmake_minimum_required(VERSION 3.13)
project(clgemm_examples C)

find_package(clgemm 0.2 REQUIRED)
# The example makes a queue of its own. clgemm itself links no OpenCL.
find_package(OpenCL REQUIRED)

add_executable(quantized_layer quantized_layer.c)
target_link_libraries(quantized_layer clgemm::clgemm OpenCL::OpenCL m)

add_executable(quantized_layer_static quantized_layer.c)
target_link_libraries(quantized_layer_static clgemm::static OpenCL::OpenCL)
