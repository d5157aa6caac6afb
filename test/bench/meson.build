peers = static_library(
  'benchmark-peers', 'bare_cipher.cc', 'librte_ipsec.cc',
  include_directories: [enclaves_include, include_directories('../../elements')],
  dependencies: [dpdk, ipsec_mb],
  cpp_args: '-DALLOW_EXPERIMENTAL_API',
  override_options: ['optimization=3'],
  build_by_default: false,
)

benchmark_packages = []
foreach suffix, headers : drivers
  module = shared_module(
    'package-' + suffix, 'espbenchmark.cc', 'functionload.cc', 'lpmpeer.cc', 'memifload.cc', 'package.cc', 'portload.cc',
    '../../elements/dpdk/frameelement.cc',
    dependencies: [element_needs, headers, cpp.find_library('rte_net_ring')],
    link_with: peers,
    override_options: grouped,
    build_by_default: false,
  )
  benchmark_packages += custom_target(input: module, output: 'espbenchmark.' + suffix, command: ['cp', '@INPUT@', '@OUTPUT@'])
endforeach

# The functions with no frame to speak of: the same sources, with direct_call.cc for batch.cc.
direct_sources = []
foreach source : enclaves['function']['sources']
  direct_sources += fs.name(source) == 'batch.cc' ? files('direct_call.cc') : source
endforeach
direct_image = shared_library(
  'function.soft', direct_sources,
  name_prefix: '',
  include_directories: enclaves_include,
  dependencies: [ipsec_mb, libcrypto, archives_of['function']],
  link_whole: soft_common,
  override_options: trusted_options + grouped,
  cpp_args: trusted_args + soft_args,
  link_args: soft_link_args + ['-flto=auto'],
  build_by_default: false,
)

# The programs, over the kernel's sockets.
kernel_programs = []
foreach name : ['fetch', 'httpd']
  kernel_programs += executable(
    'kernel-' + name, 'kernel_sockets.cc', '../../programs' / name + '.cc',
    include_directories: enclaves_include,
    dependencies: program_needs,
    build_by_default: false,
  )
endforeach
alias_target('bench-programs', direct_image, kernel_programs)

ike_steps = executable(
  'ike-steps', 'ike_steps.cc', ike_wire_sources, '../../enclaves/ike/key_wrapper.cc', '../../enclaves/ike/keys.cc',
  include_directories: enclaves_include,
  dependencies: [json, libcrypto],
  link_with: soft_common,
  link_args: '-flto=auto',
  override_options: grouped,
  build_by_default: false,
)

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
