scheduler = static_library('scheduler', 'emulator/scheduler.c', 'emulator/tensor_core.c',
                           include_directories: internal_include, dependencies: cjson,
                           c_args: ['-fno-sanitize=all', '-fcf-protection=none'])
support = static_library('support', 'support/harness.c', 'emulator/emulator.c',
                         'emulator/plain_cuda.c',
                         c_args: [
                           '-DEMULATOR_SOURCES="@0@"'.format(meson.current_source_dir() / 'emulator'),
                           '-DEMULATOR_KERNELS="@0@"'.format(meson.current_build_dir() / 'emulated'),
                         ],
                         link_with: scheduler, dependencies: [internal_dep, cmocka])
harness = declare_dependency(link_with: support, dependencies: [internal_dep, cmocka],
                             include_directories: include_directories('support', 'emulator'))

# Tests never touch the cache of the person who runs them.
test_env = {'KILN_CACHE_DIR': meson.current_build_dir() / 'cache', 'KILN_CACHE_PATH': ''}

# Meson has the C library scribble on each block, and so on the megabytes of a context's table of
# choices and its scratch memory. Tests that open hundreds of contexts go without that.
no_scribbling = '0' # the value of MALLOC_PERTURB_

# Long tests have a priority, so that they start first and no core idles at the end.
subdir('core')
subdir('kernels')
subdir('files')
subdir('fuzz')
subdir('stress')
subdir('tune')
subdir('faults')
subdir('tools')
subdir('python')
subdir('family')
subdir('released')
