# The trusted code as the hostile-host tests load it on `soft`.
sanitized_images = []
foreach name, enclave : enclaves
  sanitized_images += shared_library(
    name + '.soft', enclaves_ecalls[name], soft_platform,
    name_prefix: '',
    link_whole: [sanitized_common, sanitized_cores[name]],
    dependencies: [ipsec_mb, libcrypto, archives_of[name]],
    link_args: sanitizers + soft_link_args,
    kwargs: sanitized,
  )
endforeach
subdir('programs')

unit_tests = executable(
  'unit-tests',
  '../../enclaves/host/enclave.cc',
  soft_platform,
  'batch_test.cc',
  'exitless_test.cc',
  'flat_map_test.cc',
  'hostile_checks_test.cc',
  'hostile_client_test.cc',
  'hostile_function_test.cc',
  'hostile_memory_test.cc',
  'hostile_ring_test.cc',
  'hostile_sender_test.cc',
  'hostile_simulation_test.cc',
  'ike/backup_test.cc',
  'ike/collision_test.cc',
  'ike/endpoint_test.cc',
  'ike/hostile_channel_test.cc',
  'ike/hostile_keys_test.cc',
  'ike/hostile_overlap_test.cc',
  'ike/hostile_path_test.cc',
  'ike/hostile_policy_test.cc',
  'ike/lifecycle_test.cc',
  'ike/negotiation_test.cc',
  'ike/tenants_test.cc',
  'ike/wire_test.cc',
  'images.cc',
  'reassembly_test.cc',
  'replay_window_test.cc',
  'scale_test.cc',
  'selector_index_test.cc',
  'threads_test.cc',
  'wire_test.cc',
  link_with: [sanitized_host, sanitized_cores['esp'], sanitized_common],
  link_args: sanitizers,
  kwargs: sanitized_for_host,
)
