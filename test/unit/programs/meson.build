sanitized_images += shared_library(
  'tun.soft',
  name_prefix: '',
  link_whole: [ecalls['client'], platform, sanitized_common, sanitized_cores['esp'], sanitized_cores['client']],
  link_with: sanitized_cores['esp-features'],
  dependencies: [ipsec_mb, libcrypto],
  link_args: sanitizers + soft_link_args,
  kwargs: sanitized,
)
