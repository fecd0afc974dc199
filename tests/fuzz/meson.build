# Without -Dfuzz they are only compiled, which keeps them in step with the library.
fuzz_targets = ['spec', 'expression', 'npy', 'safetensors', 'entry']
foreach name : fuzz_targets
  if get_option('fuzz')
    executable(name, name + '.c', 'tensors.c', dependencies: internal_dep,
               link_args: ['-fsanitize=fuzzer', '-Wl,--wrap=file_read'])
  else
    static_library('fuzz-' + name, name + '.c', name == 'npy' ? 'tensors.c' : [],
                   dependencies: internal_dep)
  endif
endforeach
