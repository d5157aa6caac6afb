enclaves_include = include_directories('.')

wire_sources = files('wire/ip.cc', 'wire/sa.cc')
esp_sources = wire_sources + files(
  'esp/cipher.cc',
  'esp/ecalls.cc',
  'esp/inbound.cc',
  'esp/key_ledger.cc',
  'esp/outbound.cc',
  'esp/sa_database.cc',
  'esp/selector_index.cc',
  'esp/worker.cc',
)
esp_edl = files('esp/esp.edl')
esp_config = files('esp/esp.config.xml.in')
trusted_options = ['cpp_std=c++17', 'optimization=3']
trusted_args = ['-fno-plt', '-DLINUX', '-flto', '-fno-semantic-interposition', '-fstack-protector-strong']

host_sources = wire_sources + files(
  'host/backend.cc',
  'host/enclave.cc',
  'host/esp_enclave.cc',
  'host/manual_keys.cc',
  'host/path_mtu.cc',
  'host/sa_text.cc',
  'host/text.cc',
  'wire/icmp.cc',
)
host_needs = [ipsec_mb, json, threads, dependency('dl')]
host = declare_dependency(
  include_directories: enclaves_include,
  dependencies: host_needs,
  link_with: static_library('host', host_sources, dependencies: host_needs, gnu_symbol_visibility: 'hidden'),
)

subdir('platform/soft')
if get_option('sgx_sdk') != ''
  subdir('platform/sgx')
endif
