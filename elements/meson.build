element_sources = files(
  'enclaveesp.cc',
  'enclaveespdecap.cc',
  'enclaveespencap.cc',
  'espelement.cc',
  'fromdpdkport.cc',
  'manualsa.cc',
  'package.cc',
  'todpdkport.cc',
)

# What does not include Click's headers is compiled once for both drivers.
element_needs = declare_dependency(
  include_directories: '.',
  dependencies: [host, dpdk],
  link_with: static_library(
    'element-support', 'dpdk/doorbell.cc', 'dpdk/port.cc', 'drop_reasons.cc',
    dependencies: [host, dpdk],
    gnu_symbol_visibility: 'hidden',
  ),
)

# The package, by the file suffix that each driver loads.
drivers = {}
if get_option('click') != ''
  drivers += {
    'uo': declare_dependency(
      compile_args: '-DCLICK_USERLEVEL',
      include_directories: include_directories(get_option('click') / 'include', is_system: true),
    ),
  }
endif
if is_variable('miniclick_headers')
  drivers += {'mo': miniclick_headers}
endif

foreach suffix, headers : drivers
  shared_module(
    'enclavegw', element_sources,
    name_prefix: '',
    name_suffix: suffix,
    dependencies: [element_needs, headers],
    install: true,
  )
endforeach
