# EnclaveIKE and EnclaveESP with no feature. They link only if the cores call no feature but through its hooks.
foreach name : ['esp', 'ike']
  sanitized_images += shared_library(
    name + '.soft', name + '.cc',
    name_prefix: '',
    link_whole: [ecalls[name], platform, sanitized_common, sanitized_cores[name]],
    dependencies: [ipsec_mb, libcrypto],
    link_args: sanitizers + soft_link_args,
    kwargs: sanitized,
  )
endforeach
