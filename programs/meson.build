# A client's images: `tun`, for unmodified programs, and one for each program that has its sockets inside.
# Nothing here is optimised at link time, so that a program costs one small compilation for each platform.
programs = {'tun': files('../enclaves/client/tun.cc')}
sockets_include = [enclaves_include]
sockets_sources = []
lwip_sources = []

if get_option('lwip') != ''
  lwip = get_option('lwip') / 'src'
  foreach name : ['def', 'inet_chksum', 'init', 'ip', 'mem', 'memp', 'netif', 'pbuf', 'tcp', 'tcp_in', 'tcp_out', 'timeouts', 'ipv4/icmp', 'ipv4/ip4', 'ipv4/ip4_addr', 'ipv4/ip4_frag']
    lwip_sources += lwip / 'core' / name + '.c'
  endforeach
  sockets_include += include_directories('../enclaves/sockets')
  stack_sources = files('../enclaves/sockets/guards.cc', '../enclaves/sockets/interface.cc', '../enclaves/sockets/tcp.cc')
  sockets_sources = stack_sources + files('../enclaves/sockets/sockets.cc')
  foreach source : ['fetch.cc', 'httpd.cc'] + get_option('programs')
    name = import('fs').stem(source)
    assert(name not in programs and name.underscorify() == name.replace('-', '_'), source + ': expected a name of its own, of letters, digits and dashes')
    programs += {name: files(source)}
  endforeach
endif

# Paths are left out of the images, so that their measurements are the same wherever they are built.
program_args = ['-fno-lto', '-ffile-prefix-map=' + meson.project_source_root() + '=.']
if get_option('lwip') != ''
  program_args += ['-isystem', lwip / 'include']
endif
program_options = ['cpp_std=c++17', 'optimization=' + get_option('optimization')] + grouped
program_needs = [ipsec_mb, libcrypto, cpp.find_library('http_parser', static: true)]
program_folder = image_folder / 'programs'

soft_program = {
  'include_directories': sockets_include,
  'override_options': program_options,
  'c_args': ['-fstack-protector-strong'] + program_args,
  'cpp_args': trusted_args + soft_args + program_args,
}
soft_client = static_library('soft-client', client_sources, common_sources, files('../enclaves/platform/soft/platform.cc'), kwargs: soft_program)
soft_attestation = static_library('soft-attestation', files('../enclaves/platform/soft/attestation.cc', '../enclaves/platform/soft/build_id.cc'), kwargs: soft_program)
soft_sockets = lwip_sources.length() == 0 ? [] : static_library('soft-sockets', sockets_sources, lwip_sources, kwargs: soft_program)
foreach name, source : programs
  shared_library(
    name + '.soft', source,
    name_prefix: '',
    dependencies: program_needs,
    link_whole: [soft_client, soft_attestation, name == 'tun' ? [] : soft_sockets],
    link_args: soft_link_args,
    install: true,
    install_dir: program_folder,
    kwargs: soft_program + {'override_options': program_options + 'unity=off'},
  )
endforeach

if not is_variable('sgx_common')
  subdir_done()
endif

sgx_program = {
  'include_directories': sockets_include,
  'override_options': program_options,
  'c_args': trusted['c_args'] + program_args,
  'cpp_args': enclave_cpp_args + program_args,
}
sgx_hooks = static_library('sgx-hooks', openssl_hooks, c_library_hooks, kwargs: sgx_program + {'override_options': program_options + 'unity=off'})
sgx_client = static_library('sgx-client', client_sources, sgx_sources, link_whole: sgx_hooks, kwargs: sgx_program)
sgx_sockets = lwip_sources.length() == 0 ? [] : static_library('sgx-sockets', sockets_sources, lwip_sources, kwargs: sgx_program)
foreach name, source : programs
  own = static_library(name + '-trusted', source, bridges['client'], kwargs: sgx_program + {'override_options': program_options + 'unity=off'})
  foreach backend, suffix : backends
    unsigned = custom_target(
      input: [own, sgx_client, name == 'tun' ? [] : sgx_sockets, platforms[backend]],
      output: name + '.' + backend + '.unsigned.so',
      command: link_commands[backend],
    )
    custom_target(
      input: [unsigned, signing_key, configs['client']],
      output: name + '.' + backend + '.signed.so',
      command: sign_command,
      install: true,
      install_dir: program_folder,
    )
  endforeach
endforeach
