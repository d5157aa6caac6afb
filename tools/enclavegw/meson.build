foreach package : ['enclavegw', 'enclavegw_lab', 'enclavegw_demos']
  install_subdir(
    meson.project_source_root() / 'tools' / package,
    install_dir: image_folder / 'python',
    exclude_directories: '__pycache__',
    exclude_files: ['meson.build', 'launcher.sh'],
  )
endforeach
install_data('launcher.sh', rename: 'enclavegw', install_dir: get_option('bindir'), install_mode: 'rwxr-xr-x')
install_data('../../scripts/unpack-program', '../../scripts/unpack-strongswan', '../../scripts/unpack-strongswan6', install_dir: image_folder, install_mode: 'rwxr-xr-x')

# The FastClick that the package was built for.
configure_file(
  output: 'click-path',
  command: ['printf', '%s', get_option('click') == '' ? '' : get_option('click') / 'bin/click'],
  capture: true,
  install_dir: image_folder,
)
