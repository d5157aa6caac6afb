soft_sources = esp_sources + files('platform.cc')

# A unique symbol would be shared by all instances, and keep the first from being unloaded.
soft_args = cpp.get_supported_arguments('-fno-gnu-unique')
soft_link_args = ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map']

shared_library(
  'esp.soft', soft_sources,
  name_prefix: '',
  include_directories: enclaves_include,
  dependencies: ipsec_mb,
  override_options: trusted_options,
  cpp_args: trusted_args + soft_args,
  link_args: soft_link_args + ['-flto=auto'],
  link_depends: 'exports.map',
  install: true,
  install_dir: image_folder,
)
