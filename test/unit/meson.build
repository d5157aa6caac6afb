sanitizers = ['-fsanitize=address,undefined', '-fno-sanitize-recover=all', '-g1']

# The trusted code as the hostile-host tests load it on `soft`.
sanitized_image = shared_library(
  'esp.soft', soft_sources,
  name_prefix: '',
  include_directories: enclaves_include,
  dependencies: ipsec_mb,
  override_options: ['cpp_std=c++17', 'optimization=1'],
  cpp_args: sanitizers + soft_args,
  link_args: sanitizers + soft_link_args,
  build_by_default: false,
)

unit_tests = executable(
  'unit-tests',
  host_sources,
  '../../elements/reassembly.cc',
  '../../enclaves/esp/selector_index.cc',
  '../../enclaves/platform/soft/platform.cc',
  'flat_map_test.cc',
  'hostile_checks_test.cc',
  'hostile_memory_test.cc',
  'hostile_sender_test.cc',
  'hostile_simulation_test.cc',
  'host.cc',
  'reassembly_test.cc',
  'replay_window_test.cc',
  'scale_test.cc',
  'selector_index_test.cc',
  'wire_test.cc',
  include_directories: [enclaves_include, '../../elements'],
  dependencies: host_needs + dependency('gtest', main: true),
  override_options: ['optimization=1'],
  cpp_args: sanitizers,
  link_args: sanitizers,
  build_by_default: false,
)
