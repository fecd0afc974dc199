fake_driver = shared_library('cuda', 'fake/driver.c', 'fake/defaults.c', soversion: '1',
                             include_directories: internal_include,
                             dependencies: [cuda_headers, threads])
fake_nvrtc = shared_module('fake_nvrtc', 'fake/nvrtc.c', dependencies: cuda_headers)

fixture = static_library('fixture', 'fixture.c', dependencies: harness)

rig_args = ['-DFAKE_NVRTC="@0@"'.format(fake_nvrtc.full_path())]
rig = static_library('rig', 'rig.c', 'spy.c', c_args: rig_args,
                     dependencies: [harness, cuda_headers])
spied = []
foreach function : ['open64', 'stat64', 'write', 'rename', 'pthread_mutex_lock', 'entry_key']
  spied += '-Wl,--wrap=' + function
endforeach
fake_driver_env = environment(test_env)
fake_driver_env.prepend('LD_LIBRARY_PATH', meson.current_build_dir())

# Few machines have these installed, so they are built from the C library's sources of them.
locales = []
localedef = find_program('localedef', required: false)
if localedef.found() and fs.is_file('/usr/share/i18n/locales/ps_AF')
  foreach name : ['ps_AF', 'tr_TR']
    locales += custom_target(name, output: name + '.UTF-8', build_by_default: true,
                             command: [localedef, '-i', name, '-f', 'UTF-8', '@OUTPUT@'])
  endforeach
  fake_driver_env.set('LOCPATH', meson.current_build_dir())
endif

unscribbled_fake_env = fake_driver_env
unscribbled_fake_env.set('MALLOC_PERTURB_', no_scribbling)

foreach name : ['background', 'cache', 'coverage', 'deploy', 'driver', 'launch', 'locales',
                'mismatches', 'plans']
  test(name,
       executable('test_' + name, 'test_' + name + '.c', c_args: rig_args, link_args: spied,
                  link_whole: rig, link_with: fixture, export_dynamic: true,
                  dependencies: [harness, cuda_headers]),
       env: name in ['background', 'deploy'] ? unscribbled_fake_env : fake_driver_env,
       depends: [fake_driver, fake_nvrtc, locales], suite: 'core', timeout: 300)
endforeach

foreach name : ['bad_specs', 'calls', 'expressions', 'spec_layers', 'tensors']
  test(name,
       executable('test_' + name, 'test_' + name + '.c', link_with: fixture, dependencies: harness),
       env: test_env, suite: 'core', timeout: 300)
endforeach

test('symbols', find_program('test_symbols.sh'), suite: 'core',
     args: [meson.project_source_root() / 'include' / 'kiln', libkiln, libkiln_static])

if get_option('b_sanitize') == 'none' and not get_option('b_coverage')
  test('size', find_program('test_size.sh'), args: libkiln, suite: 'core')
endif

header_args = ['-pedantic-errors', '-Wall', '-Wextra', '-Werror']
test('header-c99',
     executable('public_user_c99', 'public_user.c', c_args: header_args,
                override_options: 'c_std=c99', include_directories: public_include,
                link_with: libkiln_static, dependencies: library_dependencies),
     suite: 'core')
if add_languages('cpp', native: false, required: false)
  as_cpp = configure_file(input: 'public_user.c', output: 'public_user.cpp', copy: true)
  test('header-c++11',
       executable('public_user_cpp', as_cpp, cpp_args: header_args + '-std=c++11',
                  dependencies: kiln_dep),
       suite: 'core')
endif

test('layers', find_program('python3'), suite: 'core',
     args: ['-m', 'pytest', '-q', '-p', 'no:cacheprovider', files('test_layers.py')])
