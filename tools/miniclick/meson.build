# All that a package is compiled against.
headers = declare_dependency(include_directories: 'include')

# Meson 1.0 allows one target of a name in a folder, and elements/meson.build names both packages 'enclavegw'.
# Once it names them apart, miniclick_headers needs no condition.
if get_option('click') == ''
  miniclick_headers = headers
else
  warning('enclavegw.mo is not built beside enclavegw.uo: see tools/miniclick/meson.build')
endif

executable(
  'miniclick',
  'driver/control_server.cc',
  'driver/control_session.cc',
  'driver/driver.cc',
  'driver/event_loop.cc',
  'driver/listener.cc',
  'driver/main.cc',
  'driver/options.cc',
  'driver/report.cc',
  'elements/arguments.cc',
  'elements/arp_table.cc',
  'elements/arpquerier.cc',
  'elements/arpresponder.cc',
  'elements/checkipheader.cc',
  'elements/checklength.cc',
  'elements/classifier.cc',
  'elements/counter.cc',
  'elements/decipttl.cc',
  'elements/discard.cc',
  'elements/dropbroadcasts.cc',
  'elements/etherencap.cc',
  'elements/ethermirror.cc',
  'elements/fromdump.cc',
  'elements/hostetherfilter.cc',
  'elements/icmperror.cc',
  'elements/icmppingresponder.cc',
  'elements/idle.cc',
  'elements/infinitesource.cc',
  'elements/ipfragmenter.cc',
  'elements/ipreassembler.cc',
  'elements/markipheader.cc',
  'elements/staticiplookup.cc',
  'elements/strip.cc',
  'elements/tee.cc',
  'elements/todump.cc',
  'elements/unstrip.cc',
  'language/expander.cc',
  'language/lexer.cc',
  'language/parser.cc',
  'language/variables.cc',
  'runtime/args.cc',
  'runtime/element.cc',
  'runtime/error.cc',
  'runtime/packages.cc',
  'runtime/packet.cc',
  'runtime/router.cc',
  'runtime/text.cc',
  dependencies: [headers, dpdk, dependency('dl')],
  export_dynamic: true,  # for packages
  install: true,
)
