element_sources = files(
  'arpresolver.cc',
  'enclave_options.cc',
  'enclaveclient.cc',
  'enclaveendpoint.cc',
  'enclaveesp.cc',
  'enclaveespdecap.cc',
  'enclaveespencap.cc',
  'enclaveikebridge.cc',
  'espelement.cc',
  'fromdpdkport.cc',
  'functionelement.cc',
  'functionhandlers.cc',
  'ipdefragmenter.cc',
  'kerneludp.cc',
  'manualsa.cc',
  'package.cc',
  'todpdkport.cc',
)

# What does not include Click's headers is compiled once for both drivers.
element_needs = declare_dependency(
  include_directories: '.',
  dependencies: [host, dpdk],
  link_with: static_library(
    'element-support',
    'agent_link.cc', 'dpdk/af_packet.cc', 'dpdk/device.cc', 'dpdk/doorbell.cc', 'dpdk/port.cc', 'drop_reasons.cc',
    'kernel_routes.cc', 'neighbours.cc', 'reassembly.cc',
    dependencies: [host, dpdk, dependency('libmnl')],
    override_options: grouped,
    gnu_symbol_visibility: 'hidden',
  ),
)

# The package, by the file suffix that each driver loads.
drivers = {'mo': miniclick_headers}
if get_option('click') != ''
  drivers += {
    'uo': declare_dependency(
      compile_args: '-DCLICK_USERLEVEL',
      include_directories: include_directories(get_option('click') / 'include', is_system: true),
    ),
  }
endif

# Meson allows one module of a name in a folder, so each gets its name by a copy.
foreach suffix, headers : drivers
  custom_target(
    input: shared_module('package-' + suffix, element_sources, dependencies: [element_needs, headers], override_options: grouped + 'optimization=3'),
    output: 'enclavegw.' + suffix,
    command: ['cp', '@INPUT@', '@OUTPUT@'],
    install: true,
    install_dir: get_option('libdir'),
  )
endforeach
