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

# EnclaveIKE as it would be without clear-and-seal. The first definition of a function is the one that is linked.
keeping_images = []
if is_variable('sgx_common')
  unsigned = custom_target(
    input: [static_library('keeping', 'keeping_secrets.cc', build_by_default: false, kwargs: trusted), archives['ike'], sgx_common, platforms['sgx-sim']],
    output: 'ike.sgx-sim.unsigned.so',
    command: link_commands['sgx-sim'] + '-Wl,--allow-multiple-definition',
  )
  foreach size : ['', '.large']
    keeping_images += custom_target(
      input: [unsigned, signing_key, configs['ike' + size]],
      output: 'ike.sgx-sim' + size + '.signed.so',
      command: sign_command,
    )
  endforeach
endif
