project('kiln', 'c', version: '0.2.0', meson_version: '>=0.61',
        default_options: ['c_std=c11', 'warning_level=2', 'buildtype=debugoptimized'])

cc = meson.get_compiler('c')
fs = import('fs')

# The reference rounds each operation on its own, so the compiler must not fuse any.
add_project_arguments('-D_GNU_SOURCE', '-ffp-contract=off', language: 'c')
strict_args = ['-Wconversion', '-Wshadow', '-Wformat=2', '-Wstrict-prototypes', '-Wvla']

wheel = get_option('wheel')
if wheel
  wheel_python = import('python').find_installation()
endif

cuda_include = get_option('toolkit_include')
if cuda_include.length() == 0
  nvcc = find_program('nvcc', required: false)
  candidates = nvcc.found() ? [fs.parent(fs.parent(nvcc.full_path())) / 'include'] : []
  candidates += ['/usr/local/cuda/include', '/opt/cuda/include']
  if wheel
    # First come NVIDIA's wheels, which pyproject.toml asks for.
    sites = run_command(wheel_python, '-c', 'import sys; print(*sys.path, sep=":")', check: true)
    foreach site : sites.stdout().strip().split(':')
      candidates = [site / 'nvidia/cu13/include'] + candidates
    endforeach
  endif
  foreach folder : candidates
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

if not cc.has_header('xxhash.h')
  error('xxhash.h not found: install libxxhash-dev (Debian, Ubuntu) or xxhash-devel (Fedora)')
endif
cjson = dependency('libcjson', required: false)
if not cjson.found()
  error('cJSON not found: install pkg-config and libcjson-dev (Debian, Ubuntu) or cjson-devel')
endif
threads = dependency('threads')
libm = cc.find_library('m', required: false)
libdl = cc.find_library('dl', required: false)

public_include = include_directories('include')

subdir('src')
subdir('tools')

# Another project's build gets the tests only by asking for them.
tests = get_option('tests').disable_auto_if(meson.is_subproject() or wheel)
cmocka = dependency('cmocka', required: tests)
if cmocka.found()
  subdir('tests')
endif
