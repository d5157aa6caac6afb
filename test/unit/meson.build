# The trusted code as the hostile-host tests load it on `soft`.
ecalls = {}
foreach name : ['client', 'esp', 'function', 'ike']
  ecalls += {name: static_library(name + '-ecalls', '../../enclaves' / name / 'ecalls.cc', kwargs: sanitized)}
endforeach
platform = static_library('platform', soft_platform, kwargs: sanitized)

sanitized_images = []
foreach name, enclave : enclaves
  has_features = name + '-features' in sanitized_cores
  sanitized_images += shared_library(
    name + '.soft', has_features ? '../../enclaves/images' / name + '.cc' : [],
    name_prefix: '',
    link_whole: [ecalls[name], platform, sanitized_common, sanitized_cores[name], has_features ? sanitized_cores[name + '-features'] : []],
    dependencies: [ipsec_mb, libcrypto, archives_of[name]],
    link_args: sanitizers + soft_link_args,
    kwargs: sanitized,
  )
endforeach
subdir('cores')
subdir('programs')

unit_tests = executable(
  'unit-tests',
  '../../enclaves/host/enclave.cc',
  soft_platform,
  'batch_test.cc',
  'exitless_test.cc',
  'fast_path_test.cc',
  'flat_map_test.cc',
  'hostile_checks_test.cc',
  'hostile_client_test.cc',
  'hostile_function_test.cc',
  'hostile_memory_test.cc',
  'hostile_ring_test.cc',
  'hostile_sender_test.cc',
  'hostile_simulation_test.cc',
  'ike/backup_test.cc',
  'ike/chains_test.cc',
  'ike/collision_test.cc',
  'ike/cores_test.cc',
  'ike/endpoint_test.cc',
  'ike/failover_test.cc',
  'ike/hostile_chain_test.cc',
  'ike/hostile_channel_test.cc',
  'ike/hostile_keys_test.cc',
  'ike/hostile_overlap_test.cc',
  'ike/hostile_path_test.cc',
  'ike/hostile_policy_test.cc',
  'ike/hostile_route_based_test.cc',
  'ike/hostile_withdrawal_test.cc',
  'ike/lifecycle_test.cc',
  'ike/negotiation_test.cc',
  'ike/post_quantum_test.cc',
  'ike/tenants_test.cc',
  'ike/tunnel_queue_test.cc',
  'ike/wire_test.cc',
  'images.cc',
  'ml_kem_test.cc',
  'prefilter_test.cc',
  '../../enclaves/function/inspection/prefilter.cc',
  'reassembly_test.cc',
  'replay_window_test.cc',
  'route_table_test.cc',
  'scale_test.cc',
  'selector_index_test.cc',
  'thread_order_test.cc',
  'threads_test.cc',
  'wire_test.cc',
  link_with: [sanitized_host, sanitized_cores['esp'], sanitized_common],
  link_args: sanitizers,
  kwargs: sanitized_for_host,
)
