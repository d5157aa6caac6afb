fuzzed_miniclick = []
foreach source : miniclick_sources
  if fs.name(source) not in ['main.cc', 'fromdump.cc', 'todump.cc']
    fuzzed_miniclick += source
  endif
endforeach

# A target plays a peer that has the keys, and so reads private members.
targets = sanitized_for_host + {'cpp_args': sanitizers + '-fno-access-control'}
fuzz_program = {
  'link_whole': [
    static_library('targets', 'channel.cc', 'ecalls.cc', 'esp.cc', 'functions.cc', 'ike.cc', 'link.cc', 'platform.cc', 'target.cc', 'world.cc', kwargs: targets),
    static_library('offload', 'offload.cc', kwargs: targets + {'dependencies': targets['dependencies'] + dpdk}),
    static_library('linked', 'linked.cc', kwargs: targets),
    static_library(
      'click', 'click.cc', fuzzed_miniclick,
      kwargs: targets + {
        'include_directories': [enclaves_include, '../../tools/miniclick', '../../tools/miniclick/include'],
        'cpp_args': sanitizers + '-DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION',
      },
    ),
  ],
  'link_with': [sanitized_host, sanitized_cores['esp-features'], sanitized_cores['ike-features'], sanitized_cores['client'], sanitized_cores['esp'], sanitized_cores['function'], sanitized_cores['ike'], sanitized_common],
  'dependencies': host_needs + [libcrypto, archives_of['function'], dependency('gtest')],
  'include_directories': enclaves_include,
  'cpp_args': sanitizers,
  'export_dynamic': true,  # the ECalls are found by name
  'build_by_default': false,
}
if lwip_sources.length() != 0
  with_lwip = {'include_directories': sockets_include, 'c_args': sanitizers + program_args, 'cpp_args': sanitizers + program_args}
  fuzz_program += {'link_whole': fuzz_program['link_whole'] + static_library('sockets', 'sockets.cc', lwip_sources, kwargs: targets + with_lwip)}
endif
fuzz_link_args = sanitizers + '-Wl,--build-id,--wrap=EVP_CipherInit_ex2'
fuzz_replay = executable('replay', 'replay.cc', link_args: fuzz_link_args, kwargs: fuzz_program)
if fuzzing
  executable('fuzz', 'libfuzzer.cc', link_args: fuzz_link_args + '-fsanitize=fuzzer', kwargs: fuzz_program)
endif
