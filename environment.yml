# The newest compiler and libraries that spool is tested with. scripts/test-conda builds and tests in it.
name: spool
channels:
  - conda-forge
dependencies:
  - gcc=14
  - gxx=14
  - cmake
  - ninja
  - pkg-config
  - xtensor>=0.27
  - xtl>=0.8
  - fmt>=12
  - libhwy>=1.4
  - zlib
  - libzip
  - hdf5
  - nlohmann_json
  - libjpeg-turbo
  - libpng
  - libtiff
  - libwebp-base
  - libexif
  - isa-l
  - fast_float
  - libprotobuf
  - libutf8proc
  - libiconv
  - doctest
  - cli11
