machine_include = include_directories('.')
machine_sources = files(
  'machine/agent.cc',
  'machine/chains.cc',
  'machine/children.cc',
  'machine/clients.cc',
  'machine/selector_coverage.cc',
  'machine/endpoints.cc',
  'machine/explain.cc',
  'machine/half_open_table.cc',
  'machine/expiring_sas.cc',
  'machine/endpoint_link.cc',
  'machine/session.cc',
  'machine/session_replies.cc',
  'machine/spelling.cc',
  'machine/trace.cc',
  'machine/tunnel.cc',
)

executable(
  'ikeagent',
  machine_sources,
  'io/configuration.cc',
  'io/control_server.cc',
  'io/daemon.cc',
  'io/disconnected.cc',
  'io/handlers.cc',
  'io/kernel_route.cc',
  'io/router.cc',
  'io/status.cc',
  'io/tenant.cc',
  'main.cc',
  cpp_args: '-DENCLAVEGW_VERSION="' + meson.project_version() + '"',
  dependencies: [host, libcrypto, dependency('spdlog'), dependency('CLI11')],
  override_options: grouped + 'optimization=1',  # its time goes to the enclave and the kernel
  install: true,
)
