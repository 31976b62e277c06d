# Looks for the headers that only Ebb's own sources read, so that a build does not fail for lack of
# them after many minutes. Boost is for the HTTP server, and LibTorch's collectives include Gloo.

find_path(EBB_BOOST_HEADERS boost/beast/http.hpp HINTS ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
find_path(EBB_GLOO_HEADERS gloo/algorithm.h
  HINTS ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES} ${EBB_LIBTORCH}/include)
ebb_need(EBB_BOOST_HEADERS libboost-dev)
ebb_need(EBB_GLOO_HEADERS libgloo-dev)
