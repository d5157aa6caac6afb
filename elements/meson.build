element_sources = files(
  'ip/arpresolver.cc',
  'shared/background_swap.cc',
  'shared/enclave_options.cc',
  'client/enclaveclient.cc',
  'ike/enclaveendpoint.cc',
  'esp/enclaveesp.cc',
  'esp/enclaveespdecap.cc',
  'esp/enclaveespencap.cc',
  'ike/enclaveikebridge.cc',
  'esp/espelement.cc',
  'fast/fastespinput.cc',
  'fast/fastipforward.cc',
  'fast/fastipinput.cc',
  'fast/fastiplookup.cc',
  'fast/fastipoutput.cc',
  'dpdk/frameelement.cc',
  'dpdk/fromdpdkport.cc',
  'functions/enclaveids.cc',
  'functions/functionelement.cc',
  'functions/functionhandlers.cc',
  'ip/ipdefragmenter.cc',
  'kernel/ipsecsockets.cc',
  'kernel/kernelelement.cc',
  'kernel/kerneludp.cc',
  'kernel/socketelement.cc',
  'kernel/tundevice.cc',
  'esp/manualsa.cc',
  'package.cc',
  'dpdk/todpdkport.cc',
)

# What does not include Click's headers is compiled once for both drivers.
element_needs = declare_dependency(
  include_directories: '.',
  dependencies: [host, dpdk],
  link_with: static_library(
    'element-support',
    'ike/agent_link.cc', 'dpdk/af_packet.cc', 'dpdk/device.cc', 'dpdk/frame_pool.cc', 'dpdk/rx_notifier.cc', 'dpdk/port.cc', 'shared/drop_reasons.cc',
    'esp/kernel_routes.cc', 'ip/neighbours.cc', 'ip/reassembly.cc', 'ip/route_table.cc', 'shared/thread_order.cc',
    'kernel/esp_socket.cc', 'kernel/handover.cc', 'kernel/offload.cc', 'kernel/tun.cc',
    dependencies: [host, dpdk, dependency('libmnl')],
    override_options: grouped + fastest,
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
    input: shared_module('package-' + suffix, element_sources, dependencies: [element_needs, headers], override_options: grouped + fastest),
    output: 'enclavegw.' + suffix,
    command: ['cp', '@INPUT@', '@OUTPUT@'],
    install: true,
    install_dir: get_option('libdir'),
  )
endforeach
