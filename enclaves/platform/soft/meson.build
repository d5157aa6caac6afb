soft_sources = common_sources + files('attestation.cc', 'build_id.cc', 'platform.cc')

# A unique symbol would be shared by all instances, and keep the first from being unloaded.
soft_args = cpp.get_supported_arguments('-fno-gnu-unique')

# Binding a symbol lazily would spill registers, and the keys in them, on the stack.
soft_link_args = ['-Wl,--build-id=sha1,-z,now,--version-script=' + meson.current_source_dir() / 'exports.map']

soft_common = static_library(
  'soft-common', soft_sources,
  include_directories: enclaves_include,
  override_options: trusted_options,
  cpp_args: trusted_args + soft_args,
)

foreach name, enclave : enclaves
  shared_library(
    name + '.soft', enclave['sources'],
    name_prefix: '',
    include_directories: enclaves_include,
    dependencies: [ipsec_mb, libcrypto, archives_of[name]],
    link_whole: soft_common,
    override_options: trusted_options + enclave['options'],
    cpp_args: trusted_args + soft_args,
    link_args: soft_link_args + ['-flto=auto'],
    link_depends: 'exports.map',
    install: true,
    install_dir: image_folder,
  )
endforeach
