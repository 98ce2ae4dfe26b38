# Run by CPack on the staged files. Debian keeps a licence under this name, and its slim images
# unpack nothing else from that folder.
set(folder ${CPACK_TEMPORARY_DIRECTORY}${CPACK_PACKAGING_INSTALL_PREFIX}/share/doc/kvactor)
if(CPACK_GENERATOR STREQUAL DEB)
  file(RENAME ${folder}/LICENSE ${folder}/copyright)
endif()
