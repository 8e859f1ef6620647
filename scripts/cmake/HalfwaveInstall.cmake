# What `cmake --install` gives: the library, its headers, the programs, and a package for
# find_package(halfwave). A wheel has the same within the Python package.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/halfwave)
file(RELATIVE_PATH library_from_programs /${CMAKE_INSTALL_BINDIR} /${CMAKE_INSTALL_LIBDIR})

set(search_path "$ORIGIN/${library_from_programs}")
if(SKBUILD)
  foreach(package torch nvidia/cu13 nvidia/cuda_nvrtc nvidia/cuda_runtime nvidia/cufft)
    list(APPEND search_path "$ORIGIN/../../${package}/lib")
  endforeach()
endif()
option(HALFWAVE_LINK_PATHS "What is installed also looks where its libraries were at the build" ON)

foreach(target halfwave halfwave_program halfwave_dft)
  if(TARGET ${target})
    set_target_properties(${target} PROPERTIES
      INSTALL_RPATH "${search_path}" INSTALL_RPATH_USE_LINK_PATH ${HALFWAVE_LINK_PATHS})
    install(TARGETS ${target})
  endif()
endforeach()
install(DIRECTORY ${PROJECT_SOURCE_DIR}/ops/include/halfwave TYPE INCLUDE)
install(FILES ${PROJECT_BINARY_DIR}/ops/torch_version.txt TYPE LIB)

configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/halfwaveConfig.cmake.in halfwaveConfig.cmake
  INSTALL_DESTINATION ${package_folder} PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(halfwaveConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/halfwaveConfig.cmake
  ${PROJECT_BINARY_DIR}/halfwaveConfigVersion.cmake ${CMAKE_CURRENT_LIST_DIR}/HalfwaveTorch.cmake
  DESTINATION ${package_folder})
