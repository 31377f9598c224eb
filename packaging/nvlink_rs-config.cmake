# Defines the targets nvlink_rs::shared, nvlink_rs::static and nvlink_rs::command.
if(NOT TARGET nvlink_rs::shared)
  get_filename_component(_nvl_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(nvlink_rs::shared SHARED IMPORTED)
  add_library(nvlink_rs::static STATIC IMPORTED)
  add_executable(nvlink_rs::command IMPORTED)
  set_target_properties(nvlink_rs::shared nvlink_rs::static PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${_nvl_prefix}/include")
  if(WIN32)
    # Microsoft's static library, or else MinGW's.
    set(_nvl_static "${_nvl_prefix}/lib/nvlink_rs.lib")
    if(NOT EXISTS "${_nvl_static}")
      set(_nvl_static "${_nvl_prefix}/lib/libnvlink_rs.a")
    endif()
    set_target_properties(nvlink_rs::shared PROPERTIES
      IMPORTED_LOCATION "${_nvl_prefix}/bin/nvlink_rs.dll" IMPORTED_IMPLIB "${_nvl_prefix}/lib/nvlink_rs.dll.lib")
    set_target_properties(nvlink_rs::static PROPERTIES
      IMPORTED_LOCATION "${_nvl_static}" INTERFACE_LINK_LIBRARIES "advapi32;dbghelp;ntdll;userenv;ws2_32")
    set_target_properties(nvlink_rs::command PROPERTIES IMPORTED_LOCATION "${_nvl_prefix}/bin/nvlink-rs.exe")
    unset(_nvl_static)
  else()
    set_target_properties(nvlink_rs::shared PROPERTIES
      IMPORTED_LOCATION "${_nvl_prefix}/lib/libnvlink_rs.so.0" IMPORTED_SONAME libnvlink_rs.so.0)
    set_target_properties(nvlink_rs::static PROPERTIES
      IMPORTED_LOCATION "${_nvl_prefix}/lib/libnvlink_rs.a" INTERFACE_LINK_LIBRARIES "pthread;dl;m")
    set_target_properties(nvlink_rs::command PROPERTIES IMPORTED_LOCATION "${_nvl_prefix}/bin/nvlink-rs")
  endif()
  unset(_nvl_prefix)
endif()
