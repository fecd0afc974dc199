# Each family has a folder here, with these files:
#
#   cases.c               its kernel cases and its delegate, which ../kernels runs
#   sweeps.c              optional: a program of further tests, for the emulator and the GPU
#   meson.build           optional: any other programs, and additions to `emulated_tests`
#   beyond_a_schema.txt   optional: patterns of the refusals that only the loader can make
#   test_NAME.py          its comparison with NumPy; any other test_*.py there runs with it
emulated_tests = files('test_invariance.py')
# Shard 0 has matmul's largest product, whose reference is slow under a sanitizer.
sweep_shard = sanitized ? ['1', '4'] : []
foreach name : families
  if fs.is_file(name / 'sweeps.c')
    sweeps = executable('test_' + name, name / 'sweeps.c', dependencies: kernel_harness)
    foreach device : ['emulator', 'gpu']
      test(name + '-' + device, sweeps, args: [device, sweep_shard], env: test_env,
           suite: device, timeout: 900, priority: 10)
    endforeach
  endif
  if fs.is_file(name / 'meson.build')
    subdir(name)
  endif
  test('python-' + name, python, env: python_env, depends: python_needs, suite: 'python',
       args: [python_runner, '-m', 'not gpu', sample_if_sanitized,
              meson.current_source_dir() / name],
       timeout: 300, priority: 1)
endforeach

# These run again in one process with the emulator, which then stands for the device "cpu".
foreach arch, one_in : sanitized ? {} : {'90': '2', '80': '6'}
  emulated_env = python_env
  emulated_env.set('KILN_LIBRARY', emulated_library.full_path())
  emulated_env.set('KILN_EMULATED_ARCH', arch)
  test('python-emulator-sm_' + arch, python, env: emulated_env, depends: python_needs,
       args: [python_runner, '-m', 'not gpu', '--one-in=' + one_in, emulated_tests],
       suite: 'emulator', timeout: 900, priority: 10)
endforeach
