# Builds and signs each enclave twice from its EDL: for the SDK's simulation, and for hardware.
sdk = get_option('sgx_sdk')
sdk_lib = sdk / 'lib64'
edger8r = find_program(sdk / 'bin/x64/sgx_edger8r')
sign = find_program(sdk / 'bin/x64/sgx_sign')
quietly = find_program(meson.project_source_root() / 'scripts/quietly')

# SGX wants a signature, but trust rests on the measurement alone. So each build makes a key of its own.
signing_key = custom_target(
  output: 'signing-key.pem',
  command: [find_program('openssl'), 'genrsa', '-3', '-out', '@OUTPUT@', '3072'],
)

bridge = custom_target(
  input: esp_edl,
  output: ['esp_t.c', 'esp_t.h'],
  command: [edger8r, '--trusted', '--trusted-dir', '@OUTDIR@', '@INPUT@'],
)
proxy = custom_target(
  input: esp_edl,
  output: ['esp_u.c', 'esp_u.h'],
  command: [edger8r, '--untrusted', '--untrusted-dir', '@OUTDIR@', '@INPUT@'],
)

# The multi-buffer library's header comes from the system, after the SDK's own C library.
enclave_c_args = [
  '-nostdinc', '-fvisibility=hidden', '-ffunction-sections', '-fdata-sections', '-U_FORTIFY_SOURCE',
  '-isystem', sdk / 'include', '-isystem', sdk / 'include/tlibc', '-idirafter', '/usr/include',
]
enclave_cpp_args = trusted_args + ['-nostdinc++', '-isystem', sdk / 'include/libcxx'] + enclave_c_args

trusted = static_library(
  'esp-trusted', esp_sources, 'library_hooks.cc', bridge,
  include_directories: enclaves_include,
  override_options: trusted_options,
  c_args: enclave_c_args + ['-fstack-protector-strong'],
  cpp_args: enclave_cpp_args,
)

configs = {}
foreach size, heap : {'': '0x2000000', '.large': '0x20000000'}
  config = configure_file(input: esp_config, output: 'esp' + size + '.config.xml', configuration: {'FIXED_HEAP': heap})
  configs += {size: config}
endforeach

foreach backend, suffix : {'sgx-sim': '_sim', 'sgx': ''}
  platform = static_library(
    'platform-' + backend, 'platform.cc',
    include_directories: enclaves_include,
    override_options: trusted_options,
    cpp_args: enclave_cpp_args + ['-DENCLAVEGW_SGX_SIMULATION=' + (suffix == '' ? '0' : '1')],
  )
  unsigned = custom_target(
    input: [trusted, platform, 'exports.map'],
    output: 'esp.' + backend + '.unsigned.so',
    command: [
      cpp.cmd_array(), '-o', '@OUTPUT@', '-O3', '-flto=auto', '-nostdlib', '-L' + sdk_lib,
      '-Wl,-Bstatic,--whole-archive', '@INPUT0@', '@INPUT1@', '-lsgx_trts' + suffix, '-Wl,--no-whole-archive',
      '-Wl,--start-group', '-lIPSec_MB', '-lsgx_tstdc', '-lsgx_tcxx', '-lsgx_tservice' + suffix,
      '-Wl,--end-group', '-Wl,-pie,-eenclave_entry,-Bsymbolic,--export-dynamic,--no-undefined,--gc-sections',
      '-Wl,-z,relro,-z,now,-z,noexecstack,--defsym,__ImageBase=0,--version-script=@INPUT2@',
    ],
  )
  foreach size, config : configs
    custom_target(
      input: [unsigned, signing_key, config],
      output: 'esp.' + backend + size + '.signed.so',
      command: [quietly, sign, 'sign', '-enclave', '@INPUT0@', '-key', '@INPUT1@', '-config', '@INPUT2@', '-out', '@OUTPUT@'],
      install: true,
      install_dir: image_folder,
    )
  endforeach

  # The SDK's libsgx_urts is only for linking: on hardware, the platform software's is found at run time.
  shared_library(
    'esp.' + backend + '.proxy', proxy,
    name_prefix: '',
    c_args: ['-isystem', sdk / 'include'],
    link_args: [sdk_lib / 'libsgx_urts' + suffix + '.so', '-Wl,--allow-shlib-undefined,--disable-new-dtags'],
    build_rpath: suffix == '' ? '' : sdk_lib,
    install_rpath: suffix == '' ? '' : sdk_lib,
    install: true,
    install_dir: image_folder,
  )
endforeach
