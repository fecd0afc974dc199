scripted = declare_dependency(link_whole: static_library('scripted', 'scripted.c',
                                                         dependencies: internal_dep),
                              link_args: '-Wl,--wrap=nvrtc_compile', dependencies: internal_dep)
tune_rig = static_library('tune_rig', 'rig.c', dependencies: harness)

foreach name : ['search', 'output']
  test('tune-' + name,
       executable('test_' + name, 'test_' + name + '.c', link_with: tune_rig,
                  dependencies: [scripted, harness]),
       env: test_env + {'KILN_NVRTC': fake_nvrtc.full_path()}, depends: fake_nvrtc, suite: 'tune',
       timeout: 300)
endforeach

# The command's own objects, on a library that keeps its internal names to itself as libkiln does.
scripted_kiln = shared_library('scripted_kiln', 'scripted_command.c', link_whole: internal,
                               dependencies: scripted)
scripted_cli = executable('scripted_kiln', objects: kiln_cli.extract_all_objects(recursive: false),
                          link_with: scripted_kiln, link_args: '-Wl,--wrap=kiln_open',
                          dependencies: library_dependencies)
tune_test_env = {
  'KILN_SCRIPTED_CLI': scripted_cli.full_path(),
  'KILN_FAKE_NVRTC': fake_nvrtc.full_path(),
  'KILN_FAKE_DRIVER': fake_driver.full_path(),
}
tune_test_needs = [scripted_cli, fake_nvrtc, fake_driver]
