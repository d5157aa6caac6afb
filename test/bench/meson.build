peers = static_library(
  'benchmark-peers', 'bare_cipher.cc', 'librte_ipsec.cc',
  include_directories: enclaves_include,
  dependencies: [dpdk, ipsec_mb],
  cpp_args: '-DALLOW_EXPERIMENTAL_API',
  override_options: ['optimization=3'],
  build_by_default: false,
)

benchmark_packages = []
foreach suffix, headers : drivers
  module = shared_module(
    'package-' + suffix, 'espbenchmark.cc',
    dependencies: [element_needs, headers],
    link_with: peers,
    build_by_default: false,
  )
  benchmark_packages += custom_target(input: module, output: 'espbenchmark.' + suffix, command: ['cp', '@INPUT@', '@OUTPUT@'])
endforeach
