enclaves_include = include_directories('.')

wire_sources = files('wire/ip.cc', 'wire/sa.cc')
ike_wire_sources = files('wire/ike/message.cc', 'wire/ike/proposal.cc', 'wire/ike/selectors.cc')
common_sources = wire_sources + files(
  'common/channel.cc',
  'common/crypto.cc',
  'common/evidence.cc',
  'common/key_exchange.cc',
  'common/ml_kem.cc',
  'common/ml_kem_library.c',
  'common/provisioning.cc',
)

# Each enclave is its core, its features, and the files that have its state and its ECalls. The ESP core must fit in
# one of Meson's groups of sources, so that each step of a packet's way is compiled as one function.
esp_core = files(
  'esp/cipher.cc',
  'esp/delivered_sa.cc',
  'esp/fast_path.cc',
  'esp/inbound.cc',
  'esp/outbound.cc',
  'esp/policy_database.cc',
  'esp/protected_actions.cc',
  'esp/sa_database.cc',
  'esp/sa_installer.cc',
  'esp/selector_shape.cc',
  'esp/worker.cc',
)
esp_features = files(
  'features/endpoints/gateway_channel.cc',
  'features/manual_keys/key_usage_table.cc',
  'features/manual_keys/sa_source.cc',
)
ike_core = files(
  'ike/auth.cc',
  'ike/certificates.cc',
  'ike/child.cc',
  'ike/encrypted_payload.cc',
  'ike/engine.cc',
  'ike/exchanges.cc',
  'ike/followup.cc',
  'ike/identity.cc',
  'ike/informational.cc',
  'ike/intermediate.cc',
  'ike/key_wrapper.cc',
  'ike/keys.cc',
  'ike/nat_detection.cc',
  'ike/policy.cc',
  'ike/policy_update.cc',
  'ike/revocation.cc',
  'ike/status.cc',
  'ike/rekey.cc',
  'ike/sa_init.cc',
  'ike/signature.cc',
  'ike/trace.cc',
)
ike_features = files(
  'features/chains/ike_feature.cc',
  'features/chains/policy.cc',
  'features/clients/ike_feature.cc',
  'features/clients/policy.cc',
  'features/endpoints/ike_feature.cc',
  'features/endpoints/policy.cc',
)

# programs/meson.build makes images of these.
client_core = files('client/chain.cc', 'client/data_path.cc', 'client/session.cc')
client_sources = esp_core + client_core + files('client/ecalls.cc', 'features/endpoints/gateway_channel.cc')
client_interface = {'edl': files('client/client.edl'), 'product': 4, 'heap': '0x4000000', 'threads': 2}

# For each enclave: its sources, its EDL, how many threads may be in it, the usual image's heap, and the archives that
# it alone links.
enclaves = {
  'esp': {
    'edl': files('images/esp.edl'),
    'product': 1,
    'heap': '0x2000000',
    'archives': [],
    'options': grouped,
    'threads': 17,  # limits::workers, and one for control calls
    'sources': esp_core + files('esp/ecalls.cc', 'images/esp.cc') + esp_features,
  },
  'ike': {
    'edl': files('images/ike.edl'),
    'product': 2,
    'heap': '0x2000000',
    'archives': [],
    'options': [],
    'threads': 2,
    'sources': ike_wire_sources + ike_core + ike_features + files('ike/ecalls.cc', 'images/ike.cc'),
  },
  'function': {
    'edl': files('function/function.edl'),
    'product': 3,
    'heap': '0x7000000',  # an IDS with all of Emerging Threats' rules, at the usual capacity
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
      'function/inspection/candidates.cc',
      'function/inspection/detectors.cc',
      'function/inspection/encapsulation.cc',
      'function/inspection/fragments.cc',
      'function/inspection/http.cc',
      'function/inspection/http_areas.cc',
      'function/inspection/http_normalise.cc',
      'function/inspection/ids_rules.cc',
      'function/inspection/matcher.cc',
      'function/inspection/prefilter.cc',
      'function/inspection/regex.cc',
      'function/inspection/stream.cc',
      'function/inspection/tls.cc',
      'function/inspection/tls_keys.cc',
      'function/inspection/transform.cc',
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
      'function/migration.cc',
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
trusted_options = ['cpp_std=c++17', fastest]
trusted_args = ['-fno-plt', '-DLINUX', '-fno-semantic-interposition', '-fstack-protector-strong'] + (developer ? [] : ['-flto'])

host_sources = wire_sources + ike_wire_sources + files(
  'host/tunnel_counters.cc',
  'host/backend.cc',
  'host/background_channel.cc',
  'host/client_enclave.cc',
  'host/client_frame.cc',
  'host/client_link.cc',
  'host/worker_pool.cc',
  'host/enclave.cc',
  'host/esp_enclave.cc',
  'host/function_enclave.cc',
  'host/manual_keys.cc',
  'host/icmp.cc',
  'host/json_writer.cc',
  'host/listing.cc',
  'host/path_mtu.cc',
  'host/process_link.cc',
  'host/refusal.cc',
  'host/sa_lifetimes.cc',
  'host/sa_text.cc',
  'host/text.cc',
  'host/unanswered_sas.cc',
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
