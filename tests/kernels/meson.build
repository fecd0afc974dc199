family_cases = files('cases.c')
foreach name : families
  family_cases += files('..' / 'family' / name / 'cases.c')
endforeach
kernel_support = static_library('kernel-support', family_cases, 'buffers.c', 'long_rows.c',
                                'sweep.c', 'tile_sweep.c', dependencies: harness)
kernel_harness = declare_dependency(link_with: kernel_support, dependencies: harness,
                                    include_directories: '.')
test_kernels = executable('test_kernels', 'test_kernels.c', 'traits.c',
                          dependencies: kernel_harness)

# Sanitizers see only the host's code, and a quarter of the cases reach all its families.
sanitized = get_option('b_sanitize') != 'none'
foreach device : ['emulator', 'gpu']
  foreach shard : sanitized ? ['0'] : ['0', '1', '2', '3']
    test('kernels-@0@-@1@'.format(device, shard), test_kernels, args: [device, shard, '4'],
         env: test_env, suite: device, timeout: 900, priority: 10)
  endforeach
endforeach

if not sanitized
  test_compiles = executable('test_compiles', 'test_compiles.c', dependencies: kernel_harness)
  test('compiles', test_compiles, env: test_env, suite: 'kernels', timeout: 600, priority: 5)
  test('compiles-nvrtc-12', test_compiles, args: 'KILN_TEST_NVRTC_12', env: test_env,
       suite: 'kernels', timeout: 600, priority: 5)
  test('mutations', executable('test_mutations', 'test_mutations.c', dependencies: kernel_harness),
       env: test_env, suite: 'kernels', timeout: 600, priority: 5)
endif

example_family = executable('test_example_family', 'test_example_family.c', 'example_family.c',
                            dependencies: harness)
foreach device : ['emulator', 'gpu']
  test('example-family-' + device, example_family, args: device, env: test_env, suite: device)
endforeach

executable('snapshot', 'snapshot.c', dependencies: kernel_harness)
