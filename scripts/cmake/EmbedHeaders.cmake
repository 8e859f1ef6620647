# Writes OUTPUT, a source file that holds the text of HEADERS for NVRTC. Run it in kernels/.
set(entries "")
foreach(header IN LISTS HEADERS)
  file(READ ${header} text)
  string(APPEND entries "    {\"kernels/${header}\", R\"header(${text})header\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"kernels/jit/compiler.h\"

std::span<const halfwave::cuda::Header> halfwave::cuda::device_headers() {
  static constexpr Header kHeaders[] = {
${entries}  };
  return kHeaders;
}
")
