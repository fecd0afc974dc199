python = find_program('python3')
if run_command(python, '-c', 'import numpy, pytest, safetensors', check: false).returncode() != 0
  warning('The command-line tests will fail: python3 needs numpy, pytest and safetensors')
endif

foreach name : ['usage', 'run', 'run_files', 'specs', 'kernels']
  test(name, python,
       args: ['-m', 'pytest', '-q', '-p', 'no:cacheprovider', files('test_' + name + '.py')],
       env: {'KILN_CLI': kiln_cli.full_path()}, depends: kiln_cli, suite: 'cli', timeout: 300)
endforeach

cli_env = {'KILN_CLI': kiln_cli.full_path(), 'KILN_FAKE_NVRTC': fake_nvrtc.full_path()}
foreach name : ['compile', 'cache', 'record']
  test('cli-' + name, python, args: files('../python/run.py', 'test_' + name + '.py'),
       env: cli_env,
       depends: [kiln_cli, fake_nvrtc], suite: 'cli', timeout: 300)
endforeach

# A sanitizer would add nothing to these but time. Meson puts the folder of a fake on the library
# path, where the fake driver passes for a GPU.
unsanitized = {'architectures': [], 'benchmark_calls': [fake_nvrtc], 'schema': [], 'shipped': []}
foreach name, fakes : get_option('b_sanitize') == 'none' ? unsanitized : {}
  test(name, python, args: files('../python/run.py', 'test_' + name + '.py'),
       env: cli_env + {'KILN_LIBRARY': libkiln.full_path(), 'MALLOC_PERTURB_': no_scribbling,
                       'KILN_SCHEMA_TABLES': schema_tables.full_path()},
       depends: [kiln_cli, fakes, schema_tables], suite: 'cli', timeout: 7200)
endforeach

# The command tunes on a driver that scripts its times, faults and hangs.
test('tune', python,
     args: ['-m', 'pytest', '-q', '-p', 'no:cacheprovider', files('test_tune.py')],
     env: tune_test_env + {'KILN_CLI': kiln_cli.full_path()}, depends: [kiln_cli, tune_test_needs],
     suite: 'cli', timeout: 300)

# Every test in this file needs a GPU, and run.py tells Meson when all of them were skipped. Some
# time kernels, so no other test runs beside them.
test('gpu', python, args: files('../python/run.py', 'test_gpu.py'), is_parallel: false,
     env: {'KILN_CLI': kiln_cli.full_path()}, depends: kiln_cli, suite: 'cli', timeout: 7200,
     priority: -1)
