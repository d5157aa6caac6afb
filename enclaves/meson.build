enclaves_include = include_directories('.')

wire_sources = files('wire/icmp.cc', 'wire/ip.cc', 'wire/sa.cc')
ike_wire_sources = files('wire/ike/message.cc', 'wire/ike/proposal.cc', 'wire/ike/selectors.cc')
common_sources = wire_sources + files('common/channel.cc', 'common/crypto.cc', 'common/evidence.cc', 'common/tenancy.cc')

esp_sources = files(
  'esp/cipher.cc',
  'esp/delivered_sa.cc',
  'esp/inbound.cc',
  'esp/key_ledger.cc',
  'esp/obedience.cc',
  'esp/onward.cc',
  'esp/outbound.cc',
  'esp/policy_database.cc',
  'esp/sa_database.cc',
  'esp/selector_shape.cc',
  'esp/worker.cc',
)

# programs/meson.build makes images of these.
client_own_sources = files('client/chain.cc', 'client/ecalls.cc', 'client/paths.cc', 'client/session.cc')
client_sources = esp_sources + client_own_sources
client_interface = {'edl': files('client/client.edl'), 'product': 4, 'heap': '0x4000000', 'threads': 2}

# For each enclave: its sources, its EDL, how many threads may be in it, the usual image's heap, and the archives that
# it alone links.
enclaves = {
  'esp': {
    'edl': files('esp/esp.edl'),
    'product': 1,
    'heap': '0x2000000',
    'archives': [],
    'options': grouped,  # so that each step of a packet's way is compiled as one function
    'threads': 17,  # limits::workers, and one for control calls
    'sources': esp_sources + files('esp/ecalls.cc'),
  },
  'ike': {
    'edl': files('ike/ike.edl'),
    'product': 2,
    'heap': '0x2000000',
    'archives': [],
    'options': [],
    'threads': 2,
    'sources': ike_wire_sources + files(
      'ike/applications.cc',
      'ike/auth.cc',
      'ike/certificates.cc',
      'ike/chains.cc',
      'ike/child.cc',
      'ike/clear_and_seal.cc',
      'ike/clients.cc',
      'ike/ecalls.cc',
      'ike/endpoints.cc',
      'ike/engine.cc',
      'ike/envelope.cc',
      'ike/exchanges.cc',
      'ike/identity.cc',
      'ike/informational.cc',
      'ike/keys.cc',
      'ike/policy.cc',
      'ike/rekey.cc',
      'ike/sa_init.cc',
      'ike/signature.cc',
      'ike/update.cc',
    ),
  },
  'function': {
    'edl': files('function/function.edl'),
    'product': 3,
    'heap': '0x5000000',
    'stack': '0x80000',  # for PCRE2's compiler, at limits::pcre_groups
    'archives': ['pcre2-8', 'http_parser', 'z'],
    'options': grouped,
    'threads': 2,
    'sources': files(
      'function/alerts.cc',
      'function/batch.cc',
      'function/datagram.cc',
      'function/ecalls.cc',
      'function/gcm.cc',
      'function/hops.cc',
      'function/inspection/detectors.cc',
      'function/inspection/fragments.cc',
      'function/inspection/http.cc',
      'function/inspection/ids_rules.cc',
      'function/inspection/matcher.cc',
      'function/inspection/prefilter.cc',
      'function/inspection/regex.cc',
      'function/inspection/stream.cc',
      'function/instance.cc',
      'function/kinds.cc',
      'function/kinds/analyzer.cc',
      'function/kinds/bridge.cc',
      'function/kinds/ether_switch.cc',
      'function/kinds/firewall.cc',
      'function/kinds/ids.cc',
      'function/kinds/ip_lookup.cc',
      'function/kinds/load_balancer.cc',
      'function/kinds/macsec.cc',
      'function/kinds/rate_limit.cc',
      'function/move.cc',
      'function/reports.cc',
    ),
  },
}
archives_of = {}
foreach name, enclave : enclaves
  found = []
  foreach archive : enclave['archives']
    found += cpp.find_library(archive, static: true)
  endforeach
  archives_of += {name: found}
endforeach
trusted_options = ['cpp_std=c++17', 'optimization=3']
trusted_args = ['-fno-plt', '-DLINUX', '-flto', '-fno-semantic-interposition', '-fstack-protector-strong']

host_sources = wire_sources + ike_wire_sources + files(
  'host/accounts.cc',
  'host/backend.cc',
  'host/client_enclave.cc',
  'host/client_link.cc',
  'host/crew.cc',
  'host/enclave.cc',
  'host/esp_enclave.cc',
  'host/function_enclave.cc',
  'host/manual_keys.cc',
  'host/path_mtu.cc',
  'host/refusal.cc',
  'host/sa_lifetimes.cc',
  'host/sa_text.cc',
  'host/text.cc',
  'host/unix_socket.cc',
)
host_needs = [ipsec_mb, json, threads, dependency('dl')]
host = declare_dependency(
  include_directories: enclaves_include,
  dependencies: host_needs,
  link_with: static_library('host', host_sources, dependencies: host_needs, override_options: grouped, gnu_symbol_visibility: 'hidden'),
)

subdir('platform/soft')
if get_option('sgx_sdk') != '' and get_option('sgx_ssl') != ''
  subdir('platform/sgx')
endif
