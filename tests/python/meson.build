python = find_program('python3')
llama_emulated = executable('llama-emulated', llama_sources, '../emulator/open_emulated.c',
                            c_args: llama_args + ['-Dkiln_open=open_emulated'],
                            dependencies: harness)
resnet_emulated = executable('resnet-emulated', resnet_sources, '../emulator/open_emulated.c',
                             c_args: resnet_args + ['-Dkiln_open=open_emulated'],
                             dependencies: harness)
# The linker keeps the first kiln_open that it meets.
emulated_library = shared_module('emulated_kiln', '../emulator/emulated_library.c',
                                 link_whole: internal, dependencies: harness,
                                 link_args: ['-Wl,-z,muldefs', '-Wl,-Bsymbolic-functions'])
python_env = environment({
  'KILN_EMULATED_LIBRARY': emulated_library.full_path(),
  'KILN_MULTIPLY_EXAMPLE': multiply_example.full_path(),
  'KILN_CLI': kiln_cli.full_path(),
  'KILN_LLAMA_EXAMPLE': llama_example.full_path(),
  'KILN_LLAMA_EMULATED': llama_emulated.full_path(),
  'KILN_RESNET_EXAMPLE': resnet_example.full_path(),
  'KILN_RESNET_EMULATED': resnet_emulated.full_path(),
  'KILN_FAKE_NVRTC': fake_nvrtc.full_path(),
  'KILN_LIBRARY': libkiln.full_path(),
  'KILN_EMBED_EXAMPLE': embed_example.full_path(),
  'PYTHONDONTWRITEBYTECODE': '1',
})

# AddressSanitizer must be first in the process, and the interpreter never frees everything.
if get_option('b_sanitize').contains('address') and cc.get_id() == 'gcc'
  runtime = run_command(cc.cmd_array(), '-print-file-name=libasan.so', check: true)
  python_env.set('LD_PRELOAD', runtime.stdout().strip())
  python_env.append('ASAN_OPTIONS', 'detect_leaks=0')
elif get_option('b_sanitize') not in ['none', 'undefined']
  python_env.set('KILN_TEST_OBSTACLE', 'Python cannot load a library built with this sanitizer')
endif

python_runner = files('run.py')
# For the tests with many cases, which take far longer under a sanitizer.
sample_if_sanitized = sanitized ? '--one-in=2' : []
python_needs = [libkiln, native, kiln_cli, embed_example, llama_example, llama_emulated,
                resnet_example, resnet_emulated, emulated_library, multiply_example,
                refit_library]
python_tests = {'gpu': ['-m', 'gpu', meson.current_source_dir(),
                        meson.project_source_root() / 'tests' / 'family']}
binding_tests = ['autograd', 'binding', 'distributed', 'dlpack', 'encoder', 'extension', 'fit',
                 'operators', 'pickling', 'pytorch', 'tracers', 'training']
foreach name : binding_tests + ['abi', 'bench', 'corpus', 'example', 'llama', 'llama_models',
                                'llama_serving', 'llama_text', 'refit', 'resnet']
  python_tests += {name: ['-m', 'not gpu', files('test_' + name + '.py')]}
endforeach
foreach name, selection : python_tests
  # Meson puts a dependency's folder on the loader's path, where the fake would hide the driver.
  fakes = name in ['llama', 'llama_serving', 'resnet'] ? [fake_driver, fake_nvrtc] : []
  env = python_env
  if name.startswith('llama') or name == 'refit'
    env.set('MALLOC_PERTURB_', no_scribbling)
    selection += sample_if_sanitized
  endif
  if name == 'refit'
    env.set('KILN_LIBRARY', refit_library.full_path())
  endif
  test('python-' + name, python, args: [python_runner, selection], env: env,
       depends: python_needs + fakes, suite: 'python', timeout: 300)
endforeach

# Each of these has a library or a driver of its own.
on_fakes = {
  'fake_gpu': {'KILN_FAKE_DRIVER': fake_driver.full_path(), 'KILN_CUDA_FLAGS': ' '.join(cuda_args)},
  'measure': {'KILN_LIBRARY': scripted_kiln.full_path()},
}
foreach name, variables : on_fakes
  env = python_env
  foreach variable, value : variables + {'KILN_NVRTC': fake_nvrtc.full_path()}
    env.set(variable, value)
  endforeach
  test('python-' + name, python, args: [python_runner, '-m', 'not gpu', files('test_' + name + '.py')],
       env: env, depends: [libkiln, native, scripted_kiln, fake_nvrtc, fake_driver],
       suite: 'python', timeout: 300)
endforeach
