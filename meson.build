project('kiln', 'c', version: '0.1.0', meson_version: '>=0.61',
        default_options: ['c_std=c11', 'warning_level=2', 'buildtype=debugoptimized'])

cc = meson.get_compiler('c')
fs = import('fs')

# The reference rounds each operation on its own, so the compiler must not fuse any.
add_project_arguments('-D_GNU_SOURCE', '-ffp-contract=off', language: 'c')
strict_args = ['-Wconversion', '-Wshadow', '-Wformat=2', '-Wstrict-prototypes', '-Wvla']

cuda_include = get_option('toolkit_include')
if cuda_include.length() == 0
  nvcc = find_program('nvcc', required: false)
  candidates = nvcc.found() ? [fs.parent(fs.parent(nvcc.full_path())) / 'include'] : []
  foreach folder : candidates + ['/usr/local/cuda/include', '/opt/cuda/include']
    if cuda_include.length() == 0 and fs.is_file(folder / 'nvrtc.h')
      cuda_include = [folder]
    endif
  endforeach
endif
cuda_args = []
foreach folder : cuda_include
  cuda_args += folder == '/usr/include' ? [] : ['-isystem' + folder]
endforeach
foreach header : ['cuda.h', 'nvrtc.h']
  if not cc.has_header(header, args: cuda_args)
    error(header + ' not found: set -Dtoolkit_include=FOLDER, or run tools/demo to fetch it')
  endif
endforeach
cuda_headers = declare_dependency(compile_args: cuda_args)

cc.has_header('xxhash.h', required: true)
cjson = dependency('libcjson')
threads = dependency('threads')
libm = cc.find_library('m', required: false)
libdl = cc.find_library('dl', required: false)

public_include = include_directories('include')
install_subdir('include/kiln', install_dir: get_option('includedir'))

subdir('src')
subdir('tools')

cmocka = dependency('cmocka', required: get_option('tests'))
if cmocka.found()
  subdir('tests')
endif
