cmake_minimum_required(VERSION 3.20)
project(demo LANGUAGES CXX)

option(WITH_CUDA "Build the kernels" ON)
set(CMAKE_CXX_STANDARD 17)

add_library(text STATIC histogram.cpp words.cpp)

if(WITH_CUDA)
  set(CMAKE_CUDA_ARCHITECTURES 80)
  enable_language(CUDA)
  add_library(kernels STATIC reduce.cu saxpy.cu)
endif()
