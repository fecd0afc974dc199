foreach kind : ['quantized', 'routed', 'fused', 'conv']
  program = executable('test_' + kind, kind + '_sweeps.c', 'random_factors.c',
                       dependencies: kernel_harness)
  foreach device : ['emulator', 'gpu']
    test(kind + '-' + device, program, args: [device, sweep_shard],
         env: test_env, suite: device, timeout: 900, priority: 10)
  endforeach
endforeach
emulated_tests += files('test_conv.py', 'test_experts.py', 'test_fusion.py')
