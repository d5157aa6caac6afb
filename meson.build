# Driven by ./configure and the Makefile, which install into build/ itself.
project(
  'enclavegw', 'c', 'cpp',
  version: '0.2.0',
  license: 'Apache-2.0',
  meson_version: '>= 1.0',
  default_options: ['cpp_std=c++20', 'optimization=2', 'debug=false', 'warning_level=2', 'libdir=lib', 'unity_size=12'],
)

add_project_arguments('-isystem', get_option('mlkem'), language: ['c', 'cpp'])

cpp = meson.get_compiler('cpp')
threads = dependency('threads')
json = dependency('nlohmann_json')
libcrypto = dependency('libcrypto', version: '>= 3.0')
dpdk = dependency('libdpdk', version: '>= 22.11', include_type: 'system')

# The library's header aligns its key schedules only when LINUX is defined.
ipsec_mb = declare_dependency(
  compile_args: '-DLINUX',
  dependencies: cpp.find_library('IPSec_MB', has_headers: 'intel-ipsec-mb.h'),
)

# Most of the time to compile and lint goes on headers, so all but the enclaves' images are compiled in groups.
# A developer's build, for `make quick`, compiles each file alone and optimises little, so that a change costs seconds.
developer = get_option('developer')
grouped = developer ? [] : ['unity=on']
fastest = developer ? 'optimization=1' : 'optimization=3'

image_folder = get_option('libdir') / 'enclavegw'

subdir('enclaves')
subdir('programs')
if get_option('lwip') != ''
  subdir('enclaves/preload')
endif
subdir('tools/miniclick')
subdir('elements')
subdir('ikeagent')
subdir('tools/enclavegw')
install_subdir('configs', install_dir: get_option('datadir') / 'enclavegw')

if get_option('tests')
  subdir('test')
endif
