heap_wraps = []
foreach function : ['malloc', 'calloc', 'realloc', 'free', 'strdup', 'getcwd', 'posix_memalign',
                    'realpath', 'scandir64']
  heap_wraps += '-Wl,--wrap=' + function
endforeach

test('faults',
     executable('test_faults', 'test_faults.c', 'heap.c', 'tours.c', c_args: rig_args,
                include_directories: '../core', link_args: spied + heap_wraps, link_whole: rig,
                link_with: fixture, export_dynamic: true, dependencies: [harness, cuda_headers]),
     env: unscribbled_fake_env, depends: [fake_driver, fake_nvrtc], suite: 'core', timeout: 300)

test('faults-tuner',
     executable('test_tuner_faults', 'test_tuner_faults.c', 'heap.c', link_args: heap_wraps,
                include_directories: ['../core', '../tune'], link_with: fixture,
                dependencies: [scripted, harness]),
     env: test_env + {'KILN_NVRTC': fake_nvrtc.full_path()}, depends: fake_nvrtc, suite: 'core',
     timeout: 300)

test_pitfalls = executable('test_pitfalls', 'test_pitfalls.c', dependencies: harness)
foreach device : get_option('b_sanitize') == 'none' ? ['emulator', 'gpu'] : []
  test('pitfalls-' + device, test_pitfalls, args: device, env: test_env, suite: device,
       timeout: 1800)
endforeach
