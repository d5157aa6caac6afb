fs = import('fs')
fuzzing = cpp.get_id() == 'clang'

# The unit tests and the fuzz targets share all but the ways in and out: ecalls.cc, platform.cc and enclave.cc.
sanitizers = ['-fsanitize=address,undefined', '-fno-sanitize-recover=all']
if developer or get_option('b_sanitize') == 'thread'
  sanitizers = []
elif fuzzing
  sanitizers += ['-fno-sanitize=function', '-fsanitize=fuzzer-no-link', '-fprofile-instr-generate', '-fcoverage-mapping']
endif
sanitizers += ['-g1', '-Wno-missing-field-initializers']
unoptimised = grouped + [fuzzing ? 'optimization=1' : 'optimization=0']
sanitized = {
  'include_directories': enclaves_include,
  'override_options': unoptimised + 'cpp_std=c++17',
  'cpp_args': sanitizers + soft_args + '-DLINUX',
  'build_by_default': false,
}
if developer  # the same options as the images have, so that ccache compiles each source once
  sanitized += {'override_options': trusted_options, 'cpp_args': trusted_args + soft_args}
endif
sanitized_for_host = {
  'include_directories': [enclaves_include, machine_include, include_directories('../elements')],
  'dependencies': host_needs + [libcrypto, dependency('gtest', main: true)],
  'override_options': unoptimised,
  'cpp_args': sanitizers,
  'build_by_default': false,
}

groups = {
  'common': soft_sources,
  'host': host_sources,
  'client': client_core + programs['tun'],
  'esp': esp_core,
  'esp-features': esp_features,
  'function': enclaves['function']['sources'],
  'ike': ike_core,
  'ike-features': ike_features,
}
cores = {}
foreach name, sources : groups
  core = []
  foreach source : sources
    if fs.name(source) not in ['ecalls.cc', 'platform.cc', 'enclave.cc'] and source not in wire_sources + ike_wire_sources
      core += source
    endif
  endforeach
  cores += {name: core}
endforeach

soft_platform = files('../enclaves/platform/soft/platform.cc')
sanitized_common = static_library('common', cores['common'], wire_sources, ike_wire_sources, kwargs: sanitized)
sanitized_cores = {}
foreach name : ['client', 'esp', 'esp-features', 'function', 'ike', 'ike-features']
  sanitized_cores += {name: static_library(name, cores[name], kwargs: sanitized)}
endforeach
sanitized_host = static_library(
  'host',
  cores['host'], machine_sources, '../elements/ip/reassembly.cc', '../elements/ip/route_table.cc',
  '../elements/shared/thread_order.cc',
  'unit/host.cc', 'unit/ike/end.cc', 'unit/ike/network.cc', 'unit/ike/tenant.cc',
  kwargs: sanitized_for_host,
)

subdir('unit')
subdir('fuzz')
subdir('bench')

allocation_counter = shared_module('allocation_counter', 'harness/allocation_counter.cc', name_prefix: '', build_by_default: false)
stepped_clock = shared_module('stepped_clock', 'soak/stepped_clock.cc', name_prefix: '', build_by_default: false)
alias_target('unit-programs', unit_tests, sanitized_images, allocation_counter, stepped_clock)
alias_target('test-programs', unit_tests, sanitized_images, fuzz_replay, benchmark_packages, keeping_images, ike_steps, allocation_counter, stepped_clock)
