# A recipe for rattler-build. Run it as:
#
#   cacheclient run -- rattler-build build --recipe recipe.yaml
package:
  name: parts
  version: "1.0"
source:
  path: .
build:
  script:
    # The script gets no other variable of the job's. Outside a job these are empty.
    env:
      CACHECLIENT_BUILD: ${{ env.get("CACHECLIENT_BUILD", default="") }}
      LAUNCHER: ${{ env.get("CMAKE_C_COMPILER_LAUNCHER", default="") }}
    content:
      - export CMAKE_C_COMPILER_LAUNCHER=$LAUNCHER CMAKE_CXX_COMPILER_LAUNCHER=$LAUNCHER CMAKE_CUDA_COMPILER_LAUNCHER=$LAUNCHER
      - cmake -G Ninja -B build $CMAKE_ARGS -DCMAKE_BUILD_TYPE=Release
      - cmake --build build
      - cmake --install build
requirements:
  build:
    - ${{ compiler("c") }}
    - cmake
    - ninja
  host:
    - zlib
