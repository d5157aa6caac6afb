# The preloaded library: a client's enclave and lwIP, for the process of an unmodified program. On `sgx` that process
# runs under Gramine, so the library needs no SGX SDK. It has its own OpenSSL and C++ library, since the program may
# have others, or configure them in its own way.
preload_args = ['-DEGW_PRELOADED', '-U_FORTIFY_SOURCE', '-U_FILE_OFFSET_BITS']  # both rename calls
preload = soft_program + {
  'c_args': soft_program['c_args'] + preload_args,
  'cpp_args': soft_program['cpp_args'] + preload_args,
  'override_options': ['cpp_std=c++20', 'optimization=' + get_option('optimization')],
  'gnu_symbol_visibility': 'hidden',
}
preload_stack = static_library(
  'preload-stack', lwip_sources, lwip / 'core/udp.c', stack_sources, 'lwip.cc',
  kwargs: preload + {'override_options': preload['override_options'] + grouped},
)
preload_calls = static_library(
  'preload-calls',
  'datagram_socket.cc', 'descriptor_calls.cc', 'descriptors.cc', 'epoll.cc', 'name_calls.cc', 'option_calls.cc',
  'poll_calls.cc', 'process_calls.cc', 'socket.cc', 'socket_calls.cc', 'stream_socket.cc', 'transfer_calls.cc',
  'tunnel.cc', 'waiting.cc',
  kwargs: preload + {'override_options': preload['override_options'] + grouped},
)
preload_platforms = {
  'soft': files('../platform/soft/attestation.cc', 'simulated_measurement.cc'),
  'sgx': files('../platform/gramine/attestation.cc'),
}
foreach backend, sources : preload_platforms
  shared_library(
    'preload.' + backend, sources,
    name_prefix: '',
    dependencies: [ipsec_mb, cpp.find_library('crypto', static: true), dependency('libcares'), threads],
    link_whole: [soft_client, preload_stack],
    objects: preload_calls.extract_all_objects(recursive: false),
    link_args: [
      '-static-libstdc++',
      '-Wl,--build-id=sha1,-z,now,--gc-sections,--exclude-libs=ALL',
      '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
    ],
    link_depends: 'exports.map',
    install: true,
    install_dir: image_folder,
    kwargs: preload,
  )
endforeach
