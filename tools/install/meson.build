# What is installed besides the libraries and the command.
datadir = get_option('datadir')
install_subdir('../../include/kiln', install_dir: get_option('includedir'))
install_data('../../specs/schema.json', install_dir: datadir / 'kiln')

import('pkgconfig').generate(libkiln, description: 'A GPU kernel JIT driven by JSON op specs',
                             libraries_private: library_dependencies)

# The CMake package finds the headers from its own place, so an installation can be moved.
cmake_dir = get_option('libdir') / 'cmake' / 'kiln'
up_to_prefix = []
foreach folder : cmake_dir.split('/')
  up_to_prefix += '..'
endforeach
prefix_from_cmake = (fs.is_absolute(cmake_dir) ? get_option('prefix')
                                               : '${CMAKE_CURRENT_LIST_DIR}' / '/'.join(up_to_prefix))
foreach name : ['kilnConfig.cmake', 'kilnConfigVersion.cmake']
  configure_file(input: name + '.in', output: name, format: 'cmake@', install_dir: cmake_dir,
                 configuration: {'VERSION': meson.project_version(),
                                 'INCLUDEDIR': prefix_from_cmake / get_option('includedir')})
endforeach

# These are made from what the command says of itself, so it has to run here.
if meson.can_run_host_binaries()
  custom_target('manual', output: ['kiln.1', 'kiln', '_kiln', 'kiln.fish'],
                command: [find_program('manual.py'), kiln_cli, '@OUTPUT@'], install: true,
                install_dir: [get_option('mandir') / 'man1',
                              datadir / 'bash-completion' / 'completions',
                              datadir / 'zsh' / 'site-functions',
                              datadir / 'fish' / 'vendor_completions.d'])
endif
