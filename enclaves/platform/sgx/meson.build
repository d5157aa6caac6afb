# Builds and signs each enclave twice from its EDL: for the SDK's simulation, and for hardware.
sdk = get_option('sgx_sdk')
ssl = get_option('sgx_ssl')
sdk_lib = sdk / 'lib64'
edger8r = find_program(sdk / 'bin/x64/sgx_edger8r')
sign = find_program(sdk / 'bin/x64/sgx_sign')
quietly = find_program(meson.project_source_root() / 'scripts/quietly')

# SGX wants a signature, but trust rests on the measurement alone. So each build makes a key of its own.
signing_key = custom_target(
  output: 'signing-key.pem',
  command: [find_program('openssl'), 'genrsa', '-3', '-out', '@OUTPUT@', '3072'],
)

# The multi-buffer library's header comes from the system, after the SDK's own C library.
enclave_c_args = [
  '-nostdinc', '-fvisibility=hidden', '-ffunction-sections', '-fdata-sections', '-U_FORTIFY_SOURCE',
  '-isystem', sdk / 'include', '-isystem', sdk / 'include/tlibc', '-isystem', ssl / 'include',
  '-idirafter', '/usr/include',
]
enclave_cpp_args = trusted_args + ['-nostdinc++', '-isystem', sdk / 'include/libcxx'] + enclave_c_args
trusted = {
  'include_directories': enclaves_include,
  'override_options': trusted_options,
  'c_args': enclave_c_args + ['-fstack-protector-strong'],
  'cpp_args': enclave_cpp_args,
}

sgx_sources = common_sources + files('attestation.cc', 'copying.cc', 'multi_buffer_hooks.cc')
openssl_hooks = files('openssl_hooks.cc')  # it cannot be compiled in a group with OpenSSL's headers
c_library_hooks = files('c_library_hooks.cc')
sgx_common = static_library('sgx-common', sgx_sources, openssl_hooks, kwargs: trusted)

backends = {'sgx-sim': '_sim', 'sgx': ''}
platforms = {}
foreach backend, suffix : backends
  simulation = '-DENCLAVEGW_SGX_SIMULATION=' + (suffix == '' ? '0' : '1')
  platform = static_library('platform-' + backend, 'platform.cc', kwargs: trusted + {'cpp_args': enclave_cpp_args + simulation})
  platforms += {backend: platform}
endforeach

# A linker takes from an archive only what is called for.
libraries = []
foreach name, enclave : enclaves
  foreach archive : enclave['archives']
    libraries += '-l' + archive
  endforeach
endforeach

link_commands = {}
foreach backend, suffix : backends
  link_commands += {
    backend: [
      cpp.cmd_array(), '-o', '@OUTPUT@', '-O3', '-flto=auto', '-nostdlib', '-L' + sdk_lib, '-L' + ssl / 'lib64',
      '-Wl,-Bstatic,--whole-archive', '@INPUT@', '-lsgx_trts' + suffix, '-lsgx_tsgxssl', '-Wl,--no-whole-archive',
      '-Wl,--start-group', libraries, '-lIPSec_MB', '-lsgx_tsgxssl_crypto', '-lsgx_tstdc', '-lsgx_tcxx', '-lsgx_tservice' + suffix,
      '-Wl,--end-group', '-Wl,-pie,-eenclave_entry,-Bsymbolic,--export-dynamic,--no-undefined,--gc-sections',
      '-Wl,-z,relro,-z,now,-z,noexecstack,--defsym,__ImageBase=0,--version-script=' + meson.current_source_dir() / 'exports.map',
    ],
  }
endforeach
sign_command = [quietly, sign, 'sign', '-enclave', '@INPUT0@', '-key', '@INPUT1@', '-config', '@INPUT2@', '-out', '@OUTPUT@']

most_heap = '0x20000000'
bridges = {}
configs = {}
foreach name, enclave : enclaves + {'client': client_interface}
  bridge = custom_target(
    input: enclave['edl'],
    output: [name + '_t.c', name + '_t.h'],
    command: [edger8r, '--trusted', '--trusted-dir', '@OUTDIR@', '@INPUT@'],
  )
  proxy = custom_target(
    input: enclave['edl'],
    output: [name + '_u.c', name + '_u.h'],
    command: [edger8r, '--untrusted', '--untrusted-dir', '@OUTDIR@', '@INPUT@'],
  )
  bridges += {name: bridge}

  foreach size, heap : {'': enclave['heap'], '.large': most_heap}
    values = {'FIXED_HEAP': heap, 'PRODUCT': enclave['product'], 'THREADS': enclave['threads']}
    values += {'MOST_HEAP': most_heap, 'STACK': enclave.get('stack', '0x20000')}
    configs += {name + size: configure_file(input: 'config.xml.in', output: name + size + '.config.xml', configuration: values)}
  endforeach

  # The SDK's libsgx_urts is only for linking: on hardware, the platform software's is found at run time.
  foreach backend, suffix : backends
    shared_library(
      name + '.' + backend + '.proxy', proxy,
      name_prefix: '',
      c_args: ['-isystem', sdk / 'include'],
      link_args: [sdk_lib / 'libsgx_urts' + suffix + '.so', '-Wl,--allow-shlib-undefined,--disable-new-dtags'],
      build_rpath: suffix == '' ? '' : sdk_lib,
      install_rpath: suffix == '' ? '' : sdk_lib,
      install: true,
      install_dir: image_folder,
    )
  endforeach
endforeach

archives = {}
foreach name, enclave : enclaves
  hooks = enclave['archives'].length() > 0 ? c_library_hooks : []
  archives += {name: static_library(name + '-trusted', enclave['sources'], hooks, bridges[name], kwargs: trusted + {'override_options': trusted_options + enclave['options']})}
  foreach backend, suffix : backends
    unsigned = custom_target(
      input: [archives[name], sgx_common, platforms[backend]],
      output: name + '.' + backend + '.unsigned.so',
      command: link_commands[backend],
      depend_files: 'exports.map',
    )
    foreach size : ['', '.large']
      custom_target(
        input: [unsigned, signing_key, configs[name + size]],
        output: name + '.' + backend + size + '.signed.so',
        command: sign_command,
        install: true,
        install_dir: image_folder,
      )
    endforeach
  endforeach
endforeach
